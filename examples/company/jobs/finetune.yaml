# Two workers with four H100s each.
apiVersion: batch/v1
kind: Job
metadata:
  name: finetune
  namespace: vision
  labels:
    muster.sh/gang: finetune
  annotations:
    muster.sh/flavor: h100
    muster.sh/time-limit: 4h
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: worker
          image: busybox
          command: [sleep, infinity]
          resources:
            requests: {cpu: 8}
            limits: {nvidia.com/gpu: 4}
