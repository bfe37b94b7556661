"""Tasks that wait in muster's queue `etl`. The namespace `airflow` must have opted in."""

from airflow.providers.cncf.kubernetes.operators.job import KubernetesJobOperator
from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.sdk import DAG
from kubernetes.client import V1Job, V1ObjectMeta, V1ResourceRequirements

QUEUE = {"muster.sh/queue": "etl"}
POD = {
    "namespace": "airflow",
    "image": "busybox",
    "cmds": ["sleep", "2"],
    "container_resources": V1ResourceRequirements(requests={"cpu": "1"}),
    "get_logs": False,  # The sandbox's pods have none.
}
JOB = {
    "parallelism": 3,
    "completions": 3,
    "wait_until_job_complete": True,
    "job_poll_interval": 1,
    # Airflow looks for the pods with no pause between tries, and its default of 3 can outrun the Job controller.
    "discover_pods_retry_number": 200,
}

with DAG("nightly") as dag:
    # `labels` go on the Job and on its pods.
    KubernetesJobOperator(task_id="train", labels={"muster.sh/gang": "train", **QUEUE}, **POD, **JOB)

    # The Job alone is enough.
    labelled = V1Job(metadata=V1ObjectMeta(labels={"muster.sh/gang": "score", **QUEUE}))
    KubernetesJobOperator(task_id="score", full_job_spec=labelled, **POD, **JOB)

    # Time in the queue counts against this timeout, which is 120 s unless it is set.
    KubernetesPodOperator(task_id="report", labels=QUEUE, schedule_timeout_seconds=3600, **POD)
