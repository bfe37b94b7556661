# Two workers on spot if it has room, and else on A100s. muster adds the selector and the toleration.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
  labels:
    muster.sh/gang: sweep
    muster.sh/queue: research
  annotations:
    muster.sh/flavor: spot,a100
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: worker
          image: busybox
          command: [sleep, "3600"]
          resources:
            requests: {cpu: 8}
            limits: {nvidia.com/gpu: 8}
