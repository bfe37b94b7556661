# Two whole H100 nodes in one rack.
apiVersion: batch/v1
kind: Job
metadata:
  name: ablation
  namespace: vision
  labels:
    muster.sh/gang: ablation
  annotations:
    muster.sh/flavor: h100
    muster.sh/topology: example.com/rack
    muster.sh/time-limit: 2h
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
            limits: {nvidia.com/gpu: 8}
