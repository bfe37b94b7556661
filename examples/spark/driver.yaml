apiVersion: v1
kind: Pod
metadata:
  labels:
    muster.sh/task-group: driver
    # muster.sh/queue: root.data.etl
  annotations:
    # The gang is named after spark-app-selector. 896Mi is 512m of heap and Spark's smallest overhead.
    muster.sh/task-groups: |
      [
        {"name": "driver", "minMember": 1, "minResource": {"cpu": "1", "memory": "896Mi"}},
        {"name": "executor", "minMember": 2, "minResource": {"cpu": "1", "memory": "896Mi"}}
      ]
spec:
  containers:
    - name: spark-kubernetes-driver
