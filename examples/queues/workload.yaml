# A busy day for the tree in queues.yaml: muster simulate queues.yaml workload.yaml
until: 8h
nodes:
  - {count: 4, resources: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 4}}
jobs:
  - {name: pretrain, queue: nlp, pods: 4, resources: {cpu: 2, nvidia.com/gpu: 2}, runs: 50m, count: 6, every: 1h}
  - {name: finetune, queue: vision, pods: 2, resources: {cpu: 3, nvidia.com/gpu: 2}, runs: 25m, count: 16, every: 20m}
  - {name: serve, queue: production, pods: 4, resources: {cpu: 2}, at: 2h, runs: 3h}
  - {name: ingest, queue: etl, pods: 5, resources: {cpu: 2}, runs: 20m, count: 24, every: 15m}
  - {name: report, queue: reports, resources: {cpu: 1}, runs: 10m, count: 80, every: 5m}
