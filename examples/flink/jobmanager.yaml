apiVersion: v1
kind: Pod
metadata:
  labels: {muster.sh/task-group: jobmanager}
  annotations:
    # The sizes are those in session.sh: a pod asks for its process's whole memory.
    muster.sh/task-groups: |
      [
        {"name": "jobmanager", "minMember": 1, "minResource": {"cpu": "1", "memory": "1Gi"}},
        {"name": "taskmanager", "minMember": 2, "minResource": {"cpu": "1", "memory": "2Gi"}}
      ]
spec:
  containers:
    - name: flink-main-container
