# Two workers on the A100s that the queue is guaranteed, or else on spot. muster adds the selector and the toleration.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
  labels:
    muster.sh/gang: sweep
    muster.sh/queue: research
  annotations:
    muster.sh/flavor: a100,spot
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
