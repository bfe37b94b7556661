# A namespace that was busy before muster came.
apiVersion: v1
kind: Namespace
metadata: {name: research}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: notebook, namespace: research}
spec:
  replicas: 2
  selector: {matchLabels: {app: notebook}}
  template:
    metadata: {labels: {app: notebook}}
    spec:
      containers:
        - {name: main, image: busybox, command: [sleep, infinity], resources: {requests: {cpu: 1}}}
