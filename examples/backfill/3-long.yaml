apiVersion: batch/v1
kind: Job
metadata:
  name: long
  namespace: backfill
  labels: {muster.sh/gang: long}
  annotations: {muster.sh/time-limit: 1h}
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
        - name: work
          image: busybox
          command: [sleep, "1800"]
          resources:
            requests: {cpu: 100m}
