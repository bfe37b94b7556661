# An organisation on the sandbox's 32 CPUs and 16 GPUs: kubectl apply -f queues.yaml
apiVersion: v1
kind: ConfigMap
metadata: {name: muster-queues, namespace: muster-system}
data:
  queues.yaml: |
    partitions:
      - name: default
        placementrules:
          - name: provided # The queue that the pod names, if it exists;
          - name: tag # else one for its namespace, below root.adhoc.
            value: namespace
            create: true
            parent: {name: fixed, value: root.adhoc}
        queues:
          - name: root
            submitacl: "*"
            queues:
              - name: ml
                resources:
                  guaranteed: {cpu: 12}
                  max: {cpu: 24, nvidia.com/gpu: 12}
                queues:
                  - name: research
                    queues:
                      - name: nlp
                        properties: {weight: "2"}
                      - name: vision
                  - name: production
                    resources:
                      guaranteed: {cpu: 8}
                    properties: {preemption.policy: disabled}
              - name: data
                resources:
                  guaranteed: {cpu: 12}
                  max: {cpu: 24}
                queues:
                  - name: etl
                  - name: reports
                    maxapplications: 4
                    properties: {application.sort.policy: fair}
                    limits:
                      - {users: ["*"], maxresources: {cpu: 8}}
              - name: adhoc
                parent: true
                childtemplate:
                  resources:
                    max: {cpu: 8}
