# The tree that `muster demo` uses.
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: ml
            resources:
              max: {cpu: 8}
            queues:
              - name: nlp
              - name: vision
          - name: data
            resources:
              max: {cpu: 10}
