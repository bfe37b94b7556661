apiVersion: batch/v1
kind: Job
metadata:
  name: short
  namespace: backfill
  labels: {muster.sh/gang: short}
  annotations: {muster.sh/time-limit: 8s}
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
          command: [sleep, "3"]
          resources:
            requests: {cpu: 100m}
