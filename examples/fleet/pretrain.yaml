# Four workers on H100s, in one block and in as few racks as can be.
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
  labels:
    muster.sh/gang: pretrain
    muster.sh/queue: training
  annotations:
    muster.sh/flavor: h100
    muster.sh/topology: example.com/block
    muster.sh/topology-preferred: example.com/rack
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
            requests: {cpu: 32}
            limits: {nvidia.com/gpu: 8}
