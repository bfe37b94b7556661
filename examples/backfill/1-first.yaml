apiVersion: batch/v1
kind: Job
metadata:
  name: first
  namespace: backfill
  labels: {muster.sh/gang: first}
  annotations: {muster.sh/time-limit: 25s}
spec:
  parallelism: 6
  completions: 6
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
        - name: work
          image: busybox
          command: [sleep, "21"]
          resources:
            requests: {cpu: 100m}
