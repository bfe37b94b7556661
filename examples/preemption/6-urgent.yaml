apiVersion: batch/v1
kind: Job
metadata: {name: urgent, namespace: preemption}
spec:
  parallelism: 10
  completions: 10
  template:
    metadata:
      labels:
        applicationId: urgent
        queue: root.sandbox.tenants.tenant-normal
    spec:
      schedulerName: yunikorn
      priorityClassName: urgent
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
        - name: work
          image: busybox
          command: [sleep, "3600"]
          resources:
            requests: {cpu: 100m, memory: 100Mi}
