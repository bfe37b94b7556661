"""Kubeflow's Spark operator 2.5, with the parts that spark-submit, its pod webhook and each driver play."""

import itertools
import json
import uuid

from muster.kube.client import connect, path
from tests.cluster.objects import YK
from tests.cluster.operators.base import (
    Operator,
    child,
    digest,
    is_leaving,
    is_ready,
    labels_of,
    name_of,
    phase_of,
)

SPARK_OPERATOR = "sparkoperator.k8s.io/"
_OVERHEAD_MIB = 384


class SparkOperator(Operator):
    name = "spark-operator"
    kinds = ("SparkApplication", "ScheduledSparkApplication")
    makes = ("Pod",)
    rights = {"configmaps": ["*"]}

    def __init__(self, lab, ns):
        super().__init__(lab, ns)
        self._submitted = {}  # A hash of the spec that each application was submitted with, by UID.
        self._executors = {}  # The names of the executors that each live driver has made, by its UID.
        self._numbers = itertools.count(1)

    async def install(self):
        await super().install()
        rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["*"]}]
        self._drivers_kubeconfig = await self.account(self.ns, "spark", rules, self.ns)

    async def reconcile(self, body):
        if body["kind"] == "SparkApplication":
            await self._play_driver(body)
            await self._application(body)
        elif not body["spec"].get("suspend") and "status" not in body:
            await self._run_schedule(body)

    async def _run_schedule(self, schedule):
        """Starts one run at once. Its owner is not marked as a controller."""
        name = f"{name_of(schedule)}-1"
        labels = labels_of(schedule) | {f"{SPARK_OPERATOR}scheduled-app-name": name_of(schedule)}
        app = child(schedule, "SparkApplication", name, labels, spec=schedule["spec"]["template"])
        del app["metadata"]["ownerReferences"][0]["controller"]
        await self.create(app)
        await self.set_status(schedule, scheduleState="Scheduled", lastRunName=name)

    async def _application(self, app):
        state, driver = state_of(app), self._driver(app)
        if state in ("COMPLETED", "FAILED"):
            return
        if app["spec"].get("suspend"):
            self.note_suspension(app)
            await self.delete(*filter(None, [driver]))
            state = "SUSPENDED"
        elif state in ("", "SUSPENDED", "PENDING_RERUN"):
            if not driver:
                await self._submit(app)
                state = "SUBMITTED"
        elif self._submitted[app["metadata"]["uid"]] != _hash(app):  # Any edit but a suspension starts it again.
            self.failures.add("INVALIDATING")
            await self.delete(*filter(None, [driver]))
            state = "PENDING_RERUN"
        elif not driver or phase_of(driver) == "Failed":  # The default restart policy is Never.
            self.failures.add(name_of(app))
            state = "FAILED"
        else:
            state = {"Running": "RUNNING", "Succeeded": "COMPLETED"}.get(phase_of(driver), state)
        await self.set_status(app, applicationState={"state": state})

    def _driver(self, app):
        return self.owned(app, "Pod").get(f"{name_of(app)}-driver")

    async def _submit(self, app):
        spec, submission = app["spec"], uuid.uuid4()
        self._submitted[app["metadata"]["uid"]] = _hash(app)
        run = {"spark-app-selector": f"spark-{submission.hex}", f"{SPARK_OPERATOR}submission-id": str(submission)}
        driver, conf_name = _pod(app, "driver", f"{name_of(app)}-driver", run), f"spark-drv-{submission.hex}-conf-map"
        driver["spec"]["serviceAccountName"] = "spark"
        driver["spec"]["volumes"] = [{"name": "spark-conf-volume-driver", "configMap": {"name": conf_name}}]
        stored = await self.api.create(path("pods", self.ns), driver)
        conf = {f"executor.{key}": spec["executor"][key] for key in ("instances", "cores", "memory")}
        conf |= {f"kubernetes.executor.label.{key}": value for key, value in _labels(app, "executor", run).items()}
        data = {"spark.properties": "\n".join(f"spark.{key}={value}" for key, value in conf.items())}
        await self.create(child(stored, "ConfigMap", conf_name, version="v1", data=data))

    async def _play_driver(self, app):
        """A driver that runs replaces the executors that it loses, and one that stops deletes them."""
        driver, pods = self._driver(app), self.owned(app, "Pod")
        running = driver["metadata"]["uid"] if driver and is_ready(driver) else None
        for pod in pods.values():
            maker = next((each["uid"] for each in pod["metadata"]["ownerReferences"] if each["kind"] == "Pod"), None)
            if maker != running and name_of(pod) in self._executors.get(maker, ()):
                await self.delete(pod)
        if running:
            made = self._executors.setdefault(running, set())
            alive = [name for name in made if name in pods and not is_leaving(pods[name])]
            for _ in range(app["spec"]["executor"]["instances"] - len(alive)):
                made.add(await self.make_executor(app, driver))

    async def make_executor(self, app, driver):
        """Returns its name. The application is its second owner, so it is not collected with the driver."""
        run = {key: labels_of(driver)[key] for key in ("spark-app-selector", f"{SPARK_OPERATOR}submission-id")}
        number = next(self._numbers)
        pod = _pod(app, "executor", f"{name_of(app)}-exec-{number}", run | {"spark-exec-id": str(number)})
        owners = pod["metadata"]["ownerReferences"]
        del owners[0]["controller"]
        owners += child(driver, "Pod", name_of(pod))["metadata"]["ownerReferences"]
        async with connect(str(self._drivers_kubeconfig)) as api:
            await api.create(path("pods", self.ns), pod)
        return name_of(pod)


def state_of(app):
    return app.get("status", {}).get("applicationState", {}).get("state", "")


def _hash(app):
    return digest(app["spec"] | {"suspend": None})


def _is_for_yunikorn(app):
    return app["spec"].get("batchScheduler") == "yunikorn"


def _labels(app, role, run):
    """The application's own labels are copied, except Kueue's."""
    labels = {key: value for key, value in labels_of(app).items() if not key.startswith("kueue.x-k8s.io/")}
    labels |= app["spec"][role].get("labels", {}) | run
    labels |= {f"{SPARK_OPERATOR}app-name": name_of(app), f"{SPARK_OPERATOR}launched-by-spark-operator": "true"}
    if _is_for_yunikorn(app) and (queue := app["spec"].get("batchSchedulerOptions", {}).get("queue")):
        labels["queue"] = queue
    return labels


def _request(role):
    return {"cpu": str(role["cores"]), "memory": f"{int(role['memory'].removesuffix('m')) + _OVERHEAD_MIB}Mi"}


def _pod(app, role, name, run):
    own = app["spec"][role]
    main = {"name": f"spark-kubernetes-{role}", "image": "spark", "resources": {"requests": _request(own)}}
    if gpu := own.get("gpu"):
        main["resources"]["limits"] = {gpu["name"]: str(gpu["quantity"])}
    spec = {"containers": [main, *own.get("sidecars", ())], "restartPolicy": "Never"}
    spec |= {key: own[key] for key in ("nodeSelector", "tolerations") if key in own}
    labels = _labels(app, role, run) | {"spark-role": role, "spark-app-name": name_of(app), "spark-version": "4.0.0"}
    notes = dict(own.get("annotations", {}))
    if _is_for_yunikorn(app):
        spec["schedulerName"] = "yunikorn"
        notes[f"{YK}task-group-name"] = f"spark-{role}"
        if role == "driver":
            notes[f"{YK}task-groups"] = json.dumps([_task_group(app, each) for each in ("driver", "executor")])
    return child(app, "Pod", name, labels, notes, spec=spec)


def _task_group(app, role):
    """It has neither GPUs nor sidecars."""
    own = app["spec"][role]
    return {"name": f"spark-{role}", "minMember": own.get("instances", 1), "minResource": _request(own)}
