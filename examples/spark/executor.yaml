apiVersion: v1
kind: Pod
metadata:
  labels:
    muster.sh/task-group: executor
spec:
  containers:
    - name: spark-kubernetes-executor
