"""Runs Spark's pods as local processes, doing what the entry point of a Spark image would."""

import importlib.util
import json
import os
import signal
import sys
from pathlib import Path

from muster.dialects import spark
from muster.kube.client import Json, path
from muster.sandbox.cluster import Sandbox
from muster.sandbox.kubelet import Pod, sleeper
from muster.sandbox.processes import free_port, until

_EXECUTOR_CLASS = "org.apache.spark.scheduler.cluster.k8s.KubernetesExecutorBackend"
_EXECUTOR_FLAGS = {
    "driver-url": "SPARK_DRIVER_URL",
    "executor-id": "SPARK_EXECUTOR_ID",
    "cores": "SPARK_EXECUTOR_CORES",
    "app-id": "SPARK_APPLICATION_ID",
    "resourceProfileId": "SPARK_RESOURCE_PROFILE_ID",
}


def spark_home() -> Path | None:
    found = importlib.util.find_spec("pyspark")
    return Path(found.origin).parent if found and found.origin else None


class SparkRuntime:
    def __init__(self, box: Sandbox, home: Path) -> None:
        self._box, self._home = box, home
        self.env = {
            "SPARK_HOME": str(home),
            "SPARK_LOCAL_IP": "127.0.0.1",
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",  # Short jobs start sooner.
        }

    async def __call__(self, pod: Pod) -> int:
        meta = pod.metadata
        if not (role := spark.role(meta)):
            return await sleeper(pod)
        spec = (await self._box.api.get(path("pods", meta.namespace, meta.name)))["spec"]
        container = next((each for each in spec["containers"] if each.get("args", [""])[0] == role), None)
        if container is None:
            return await sleeper(pod)
        container = await self._mounted(pod, spec, container)
        fields = {"status.podIP": "127.0.0.1", "metadata.name": meta.name}
        env = self.env | {
            each["name"]: each.get("value")
            or fields.get(each.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath"), "")
            for each in container["env"]
        }
        env["KUBECONFIG"] = str(await self._box.kubeconfig_of(meta.namespace, spec["serviceAccountName"]))
        command = self._driver(container["args"][1:]) if role == spark.DRIVER else self._executor(meta.name, env)
        process = self._box.plane.run(meta.name, command, **env)
        try:
            return await process.ended()
        finally:
            process.send(signal.SIGTERM)

    async def _mounted(self, pod: Pod, spec: Json, container: Json) -> Json:
        """Writes the volumes to a scratch directory, and returns the container with its paths moved there."""
        meta, sources = pod.metadata, {each["name"]: each.get("configMap") for each in spec["volumes"]}
        folders = {
            mount["name"]: (mount["mountPath"], self._box.plane.folder / meta.uid / mount["name"])
            for mount in container["volumeMounts"]
        }

        def moved(text: str) -> str:
            for mount_path, folder in folders.values():
                text = text.replace(mount_path, str(folder))
            return text

        for name, (_, folder) in folders.items():
            folder.mkdir(parents=True)
            if source := sources[name]:
                url = path("configmaps", meta.namespace, source["name"])
                found = await until(lambda url=url: self._box.api.find(url), every=0.2)  # type: ignore[misc]
                files = {item["key"]: item["path"] for item in source.get("items", ())}
                for key, text in found["data"].items():
                    (folder / files.get(key, key)).write_text(moved(text))
        return dict(json.loads(moved(json.dumps(container))))

    def _driver(self, arguments: list[str]) -> list[object]:
        conf = {
            "driver.host": "127.0.0.1",
            "driver.bindAddress": "127.0.0.1",
            "driver.port": free_port(),
            "driver.blockManager.port": free_port(),
            "kubernetes.driver.master": self._box.plane.url,
        }
        flags = [part for key, value in conf.items() for part in ("--conf", f"spark.{key}={value}")]
        return [self._home / "bin" / "spark-submit", "--deploy-mode", "client", *flags, *arguments]

    def _executor(self, name: str, env: dict[str, str]) -> list[object]:
        numbered = sorted((int(key.rpartition("_")[2]), key) for key in env if key.startswith("SPARK_JAVA_OPT_"))
        return [
            "java",
            *(env[key] for _, key in numbered),
            f"-Xmx{env['SPARK_EXECUTOR_MEMORY']}",
            *("-cp", f"{env['SPARK_CONF_DIR']}{os.pathsep}{self._home}/jars/*", _EXECUTOR_CLASS),
            *(part for flag, key in _EXECUTOR_FLAGS.items() for part in (f"--{flag}", env[key])),
            *("--hostname", "127.0.0.1", "--podName", name),
        ]
