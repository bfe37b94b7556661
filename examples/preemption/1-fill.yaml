apiVersion: batch/v1
kind: Job
metadata: {name: system, namespace: preemption}
spec:
  parallelism: 5
  completions: 5
  template:
    metadata:
      labels:
        applicationId: system
        queue: root.sandbox.system.system-low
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
---
apiVersion: batch/v1
kind: Job
metadata: {name: low, namespace: preemption}
spec:
  parallelism: 5
  completions: 5
  template:
    metadata:
      labels:
        applicationId: low
        queue: root.sandbox.tenants.tenant-low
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
