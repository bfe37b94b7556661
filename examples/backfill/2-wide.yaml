apiVersion: batch/v1
kind: Job
metadata:
  name: wide
  namespace: backfill
  labels: {muster.sh/gang: wide}
  annotations: {muster.sh/time-limit: 1m}
spec:
  parallelism: 8
  completions: 8
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
        - name: work
          image: busybox
          command: [sleep, "2"]
          resources:
            requests: {cpu: 100m}
