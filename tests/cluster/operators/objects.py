"""Builders for operators' objects. By default each has three pods of 1 CPU, and Kueue's label for the queue `team`."""

from tests.cluster.objects import container, thing
from tests.cluster.operators.base import VERSIONS
from tests.cluster.operators.trainer import STEP

KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"
IN_TEAM = {KUEUE_QUEUE: "team"}


def custom(kind, name, spec, labels=IN_TEAM, notes=None, **more):
    body = thing(VERSIONS[kind], kind, name, dict(labels), spec=spec | more)
    if notes:
        body["metadata"]["annotations"] = notes
    return body


def template(cpu=1, name="main", *, notes=None, gpu=0, **spec):
    meta = {"metadata": {"annotations": notes}} if notes else {}
    return {**meta, "spec": {"containers": [container(cpu, name, gpu=gpu)], **spec}}


def cluster_spec(workers=2, head=None, worker=None):
    group = {"groupName": "small", "replicas": workers, "minReplicas": 0, "maxReplicas": 10}
    return {
        "headGroupSpec": {"rayStartParams": {}, "template": head or template()},
        "workerGroupSpecs": [group | {"rayStartParams": {}, "template": worker or template()}],
    }


def ray_cluster(name="train", workers=2, *, head=None, worker=None, **fields):
    return custom("RayCluster", name, cluster_spec(workers, head, worker), **fields)


def ray_job(name="train", workers=2, **fields):
    """It also has a submitter, of 0.5 CPU."""
    spec = {"entrypoint": "python train.py", "shutdownAfterJobFinishes": True, "rayClusterSpec": cluster_spec(workers)}
    return custom("RayJob", name, spec, **fields)


def ray_service(name="train", workers=2, *, worker=None, **fields):
    return custom("RayService", name, {"rayClusterConfig": cluster_spec(workers, worker=worker)}, **fields)


def pytorch_job(name="train", workers=2, *, cpu=1, restart="OnFailure", **fields):
    roles = {
        role: {"replicas": count, "restartPolicy": restart, "template": template(cpu, "pytorch")}
        for role, count in (("Master", 1), ("Worker", workers))
    }
    return custom("PyTorchJob", name, {"pytorchReplicaSpecs": roles}, **fields)


def mpi_job(name="train", workers=2, *, launcher=None, worker=None, **fields):
    roles = {
        "Launcher": {"replicas": 1, "template": launcher or template()},
        "Worker": {"replicas": workers, "template": worker or template()},
    }
    return custom("MPIJob", name, {"mpiReplicaSpecs": roles}, **fields)


def replicated_job(name, pods=1, *, replicas=1, after=None):
    """`after` is the name of another replicated job, and the status that it must reach first."""
    spec = {"parallelism": pods, "completions": pods, "template": template(name=name, restartPolicy="Never")}
    order = {"dependsOn": [{"name": after[0], "status": after[1]}]} if after else {}
    return {"name": name, "replicas": replicas, "template": {"spec": spec}, **order}


def job_set(name="train", *jobs, **fields):
    jobs = jobs or (replicated_job("leader"), replicated_job("worker", 2))
    return custom("JobSet", name, {"replicatedJobs": list(jobs)}, **fields)


def training_runtime(name, *, has_initializer=False, **spec):
    steps = {"trainer": replicated_job("node", after=has_initializer and ("dataset-initializer", "Complete"))}
    if has_initializer:
        steps = {"dataset-initializer": replicated_job("dataset-initializer"), **steps}
    for step, each in steps.items():
        each["template"]["metadata"] = {"labels": {STEP: step}}
    spec |= {"mlPolicy": {"numNodes": 1}, "template": {"spec": {"replicatedJobs": list(steps.values())}}}
    return custom("ClusterTrainingRuntime", name, spec, labels={})


def train_job(name="train", nodes=3, *, runtime, **fields):
    trainer = {"numNodes": nodes, "resourcesPerNode": {"requests": {"cpu": "1"}}}
    return custom("TrainJob", name, {"runtimeRef": {"name": runtime}, "trainer": trainer}, **fields)


def leader_worker_set(name="train", size=3, *, cpu=1, **fields):
    group = {"size": size, "leaderTemplate": template(cpu), "workerTemplate": template(cpu)}
    return custom("LeaderWorkerSet", name, {"replicas": 1, "leaderWorkerTemplate": group}, **fields)


def spark_application(name="train", executors=2, *, driver=None, executor=None, **fields):
    size = {"cores": 1, "memory": "512m"}
    spec = {
        "type": "Scala",
        "mode": "cluster",
        "sparkVersion": "4.0.0",
        "driver": size | {"serviceAccount": "spark"} | (driver or {}),
        "executor": size | {"instances": executors} | (executor or {}),
    }
    return custom("SparkApplication", name, spec, **fields)


def scheduled_spark_application(name="train", **fields):
    spec = {"schedule": "@every 1h", "template": spark_application()["spec"]}
    return custom("ScheduledSparkApplication", name, spec, **fields)


def templates_in(value):
    if isinstance(value, dict) and "containers" in value.get("spec", ()):
        return [value]
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [found for each in inner for found in templates_in(each)]
