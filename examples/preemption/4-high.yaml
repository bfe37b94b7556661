apiVersion: batch/v1
kind: Job
metadata: {name: high, namespace: preemption}
spec:
  parallelism: 10
  completions: 10
  template:
    metadata:
      labels:
        applicationId: high
        queue: root.sandbox.tenants.tenant-high
    spec:
      schedulerName: yunikorn
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
        - name: work
          image: busybox
          command: [sleep, "3600"]
          resources:
            requests: {cpu: 100m, memory: 100Mi}
