# One label makes this Job a gang: its four workers start together or not at all.
apiVersion: batch/v1
kind: Job
metadata:
  name: first
  labels:
    muster.sh/gang: first
    muster.sh/queue: nlp
spec:
  parallelism: 4
  completions: 4
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: worker
          image: busybox
          command: [sleep, "3600"]
          resources:
            requests: {cpu: 2}
            limits: {nvidia.com/gpu: 2}
