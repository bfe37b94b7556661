apiVersion: v1
kind: Namespace
metadata:
  name: preemption
  labels: {muster.sh/enabled: "true"}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: urgent}
value: 9999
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
              - name: sandbox
                # Ten slots of 100m and 100Mi. The max makes room scarce however large the cluster is.
                resources:
                  max: {vcore: 1000m, memory: 1000Mi}
                queues:
                  - name: tenants
                    properties:
                      preemption.policy: fence
                      preemption.delay: 2s
                    queues:
                      - name: tenant-normal
                        resources:
                          guaranteed: {vcore: 300m, memory: 300Mi}
                      - name: tenant-high
                        resources:
                          guaranteed: {vcore: 300m, memory: 300Mi}
                        properties: {priority.offset: "1000"}
                      - name: tenant-low
                        properties: {priority.offset: "-1000"}
                  - name: system
                    queues:
                      - name: system-low
                        properties: {priority.offset: "-9999"}
