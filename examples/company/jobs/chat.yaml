# An inference service with one A100 for each replica. Its replicas are admitted one by one.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: chat
  namespace: inference
  annotations:
    muster.sh/flavor: a100
spec:
  replicas: 8
  selector:
    matchLabels: {app: chat}
  template:
    metadata:
      labels: {app: chat}
    spec:
      containers:
        - name: server
          image: busybox
          command: [sleep, infinity]
          resources:
            requests: {cpu: 4}
            limits: {nvidia.com/gpu: 1}
