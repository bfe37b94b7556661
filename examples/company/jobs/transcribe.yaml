# A rack of A100s. The speech team has no guarantee, so it borrows them.
apiVersion: batch/v1
kind: Job
metadata:
  name: transcribe
  namespace: speech
  labels:
    muster.sh/gang: transcribe
  annotations:
    muster.sh/flavor: a100
    muster.sh/topology: example.com/rack
    muster.sh/time-limit: 6h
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
