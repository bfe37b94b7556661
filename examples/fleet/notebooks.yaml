# Four notebooks. Each takes 12Gi of a GPU's 48Gi, and is charged 0.25 nvidia.com/gpu.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: quarter-gpu}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.example.com
            capacity: {requests: {memory: 12Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: notebook
  labels: {muster.sh/queue: notebooks}
spec:
  replicas: 4
  selector: {matchLabels: {app: notebook}}
  template:
    metadata:
      labels: {app: notebook}
    spec:
      resourceClaims: [{name: gpu, resourceClaimTemplateName: quarter-gpu}]
      containers:
        - name: notebook
          image: busybox
          command: [sleep, "3600"]
          resources:
            requests: {cpu: 1}
            claims: [{name: gpu}]
