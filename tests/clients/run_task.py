"""Runs one task of a DAG file with no scheduler and no database: run_task.py FILE TASK ATTRIBUTES_AS_JSON"""

import json
import os
import runpy
import sys
from types import SimpleNamespace

file, task_id, attributes = sys.argv[1:]
dag = runpy.run_path(file)["dag"]
task = dag.get_task(task_id)
task.config_file, task.in_cluster, task.kubernetes_conn_id = os.environ["KUBECONFIG"], False, None
for name, value in json.loads(attributes).items():
    setattr(task, name, value)
instance = SimpleNamespace(dag_id=dag.dag_id, task_id=task_id, map_index=-1, try_number=1, xcom_push=lambda **_: None)
task.execute({"dag": dag, "ti": instance, "task_instance": instance, "run_id": "test"})
