# A scheduler and three workers that start together. Needs the Dask operator, and a namespace that has opted in.
# The operator copies the cluster's labels and annotations to every pod.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: frames
  labels: {muster.sh/gang: frames}
  annotations:
    muster.sh/task-groups: |
      [
        {"name": "scheduler", "minMember": 1, "minResource": {"cpu": "1", "memory": "1Gi"}},
        {"name": "worker", "minMember": 3, "minResource": {"cpu": "1", "memory": "2Gi"}}
      ]
spec:
  scheduler:
    metadata:
      labels: {muster.sh/task-group: scheduler}
    spec:
      containers:
        - name: scheduler
          image: daskdev/dask
          args: [dask, scheduler]
          resources:
            requests: {cpu: "1", memory: 1Gi}
    service:
      type: ClusterIP
      selector: {dask.org/cluster-name: frames, dask.org/component: scheduler}
      ports:
        - {name: tcp-comm, port: 8786}
        - {name: http-dashboard, port: 8787}
  worker:
    replicas: 3
    metadata:
      labels: {muster.sh/task-group: worker}
    spec:
      containers:
        - name: worker
          image: daskdev/dask
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1"]
          resources:
            requests: {cpu: "1", memory: 2Gi}
