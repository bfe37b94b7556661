# Three kinds of GPU and a spot pool: kubectl apply -f queues.yaml
apiVersion: v1
kind: ConfigMap
metadata: {name: muster-queues, namespace: muster-system}
data:
  queues.yaml: |
    partitions:
      - name: default
        flavors: # Tried in this order. A node has the first that matches it.
          - name: h100
            nodeSelector: {example.com/gpu: h100, example.com/capacity: reserved}
          - name: a100
            nodeSelector: {example.com/gpu: a100, example.com/capacity: reserved}
          - name: spot
            nodeSelector: {example.com/capacity: spot}
            tolerations: [{key: example.com/spot, operator: Exists, effect: NoSchedule}]
          - name: l40
            nodeSelector: {example.com/gpu: l40, example.com/capacity: reserved}
        topology: [example.com/rack, example.com/block]
        queues:
          - name: root
            submitacl: "*"
            queues:
              - name: training # Owns the H100s, and never runs on spot.
                resources:
                  guaranteed: {nvidia.com/gpu@h100: 32}
                  max: {nvidia.com/gpu: 64, nvidia.com/gpu@spot: 0, nvidia.com/gpu@l40: 0}
              - name: research # Owns the A100s, and borrows the rest while it is idle.
                resources:
                  guaranteed: {nvidia.com/gpu@a100: 32}
                  max: {nvidia.com/gpu: 64, nvidia.com/gpu@h100: 16, nvidia.com/gpu@l40: 0}
                properties: {preemption.min-runtime: 20m}
              - name: notebooks # Its pods take shares of the L40s.
                resources:
                  max: {nvidia.com/gpu: 1.5}
