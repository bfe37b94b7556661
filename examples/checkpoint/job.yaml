apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: checkpoints}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  labels: {muster.sh/opportunistic: "true"}
  annotations: {muster.sh/notice: 2m}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: python:3.12-slim
          command: [python, /script/train.py]
          resources:
            requests: {cpu: "1"}
          volumeMounts:  # A mount with subPath would never be updated.
            - {name: muster, mountPath: /etc/muster}
            - {name: script, mountPath: /script}
            - {name: checkpoints, mountPath: /checkpoints}
      volumes:
        - name: muster
          downwardAPI:
            items:
              - path: stops-at
                fieldRef: {fieldPath: "metadata.annotations['muster.sh/stops-at']"}
        - name: script
          configMap: {name: train}
        - name: checkpoints
          persistentVolumeClaim: {claimName: checkpoints}
