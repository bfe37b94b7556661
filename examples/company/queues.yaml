# Six teams on 32 H100s and 32 A100s. docs/guides/design-queues.md explains each choice.
apiVersion: v1
kind: ConfigMap
metadata: {name: muster-queues, namespace: muster-system}
data:
  queues.yaml: |
    partitions:
      - name: default
        flavors:
          - {name: a100, nodeSelector: {example.com/gpu: a100}}
          - {name: h100, nodeSelector: {example.com/gpu: h100}}
        topology: [example.com/rack]
        placementrules:
          - {name: provided}
          - {name: tag, value: namespace, parent: {name: fixed, value: root.research}}
          - {name: tag, value: namespace}
        bookings:
          - name: firmware
            start: "2027-01-12T06:00:00Z"
            duration: 4h
            every: 28d
            nodeSelector: {example.com/rack: r4}
        queues:
          - name: root
            queues:
              - name: inference
                resources:
                  guaranteed: {nvidia.com/gpu@a100: 24}
                  max: {nvidia.com/gpu@a100: 24, nvidia.com/gpu@h100: 0}
                properties: {submit.namespaces: inference, preemption.delay: 1s, preemption.reclaim: any}
              - name: research
                resources:
                  guaranteed: {nvidia.com/gpu@h100: 32}
                properties: {time.limit.default: 4h, time.limit.max: 3d, fairshare.half-life: 7d}
                queues:
                  - name: llm
                    resources:
                      guaranteed: {nvidia.com/gpu@h100: 24}
                    properties: {submit.namespaces: llm}
                  - name: vision
                    resources:
                      guaranteed: {nvidia.com/gpu@h100: 8}
                    properties: {submit.namespaces: vision}
                  - name: speech
                    resources:
                      max: {nvidia.com/gpu: 16}
                    budgets: [{resource: nvidia.com/gpu, hours: 5000, per: month}]
                    properties: {submit.namespaces: speech}
              - name: data
                resources:
                  guaranteed: {cpu: 64}
                  max: {cpu: 128, nvidia.com/gpu: 0}
                properties: {submit.namespaces: data}
              - name: students
                limits: [{users: ["*"], maxresources: {nvidia.com/gpu: 4}}]
                properties: {submit.namespaces: students, opportunistic: "true"}
