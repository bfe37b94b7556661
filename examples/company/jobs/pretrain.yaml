# Three whole H100 nodes, in as few racks as can be.
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
  namespace: llm
  labels:
    muster.sh/gang: pretrain
  annotations:
    muster.sh/flavor: h100
    muster.sh/topology-preferred: example.com/rack
    muster.sh/time-limit: 12h
spec:
  parallelism: 3
  completions: 3
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: worker
          image: busybox
          command: [sleep, infinity]
          resources:
            requests: {cpu: 8}
            limits: {nvidia.com/gpu: 8}
