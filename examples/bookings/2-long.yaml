apiVersion: batch/v1
kind: Job
metadata:
  name: long
  labels: {muster.sh/gang: long}
  annotations: {muster.sh/time-limit: 8h}
spec:
  parallelism: 1
  completions: 1
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
        - name: work
          image: busybox
          command: [sleep, "28000"]
          resources:
            limits: {nvidia.com/gpu: 4}
