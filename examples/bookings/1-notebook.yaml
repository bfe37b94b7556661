apiVersion: apps/v1
kind: Deployment
metadata:
  name: notebook
spec:
  selector:
    matchLabels: {app: notebook}
  template:
    metadata:
      labels: {app: notebook}
    spec:
      terminationGracePeriodSeconds: 1
      nodeSelector: {topology.kubernetes.io/zone: b}
      containers:
        - name: notebook
          image: busybox
          command: [sleep, "86400"]
          resources:
            limits: {nvidia.com/gpu: 1}
