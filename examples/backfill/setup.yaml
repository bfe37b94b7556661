apiVersion: v1
kind: Namespace
metadata:
  name: backfill
  labels: {muster.sh/enabled: "true"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: muster-queues, namespace: muster-system}
data:
  queues.yaml: |
    partitions:
      - name: default
        queues:
          - name: root
            submitacl: "*"
            queues:
              - name: default
                # Eight slots of 100m. The max makes room scarce however large the cluster is.
                resources:
                  max: {vcore: 800m}
                properties:
                  starvation.delay: 1s
                  time.limit.max: 1d
