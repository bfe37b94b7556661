apiVersion: batch/v1
kind: Job
metadata:
  name: short
  labels: {muster.sh/gang: short}
  annotations: {muster.sh/time-limit: 10s}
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
            limits: {nvidia.com/gpu: 4}
