apiVersion: batch/v1
kind: Job
metadata:
  name: launch
  labels: {muster.sh/gang: launch, muster.sh/queue: llm}
  annotations: {muster.sh/time-limit: 2h}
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
          command: [sleep, "7000"]
          resources:
            limits: {nvidia.com/gpu: 4}
