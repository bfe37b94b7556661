# A morning for the fleet in queues.yaml: muster simulate queues.yaml workload.yaml
nodes:
  - count: 2
    resources: {cpu: 64, nvidia.com/gpu: 8}
    labels: {example.com/gpu: h100, example.com/capacity: reserved, example.com/block: a, example.com/rack: r1}
  - count: 2
    resources: {cpu: 64, nvidia.com/gpu: 8}
    labels: {example.com/gpu: h100, example.com/capacity: reserved, example.com/block: a, example.com/rack: r2}
  - count: 4
    resources: {cpu: 64, nvidia.com/gpu: 8}
    labels: {example.com/gpu: a100, example.com/capacity: reserved, example.com/block: b, example.com/rack: r1}
  - count: 2
    resources: {cpu: 64, nvidia.com/gpu: 8}
    labels: {example.com/gpu: a100, example.com/capacity: spot}
    taints: [{key: example.com/spot}]
  - {count: 1, resources: {cpu: 32}}
  - count: 3
    resources: {cpu: 16, nvidia.com/gpu: 1}
    shared: [nvidia.com/gpu]
    labels: {example.com/gpu: l40, example.com/capacity: reserved}
jobs:
  - {name: notebook, queue: notebooks, pods: 4, gang: false, resources: {cpu: 1, nvidia.com/gpu: 0.25}, runs: 3h}
  - {name: sweep, queue: research, pods: 2, resources: {cpu: 8, nvidia.com/gpu: 8}, runs: 2h, count: 3, every: 5m}
  - name: pretrain
    queue: training
    pods: 4
    resources: {cpu: 32, nvidia.com/gpu: 8}
    flavor: h100
    topology: example.com/block
    topologyPreferred: example.com/rack
    at: 15m
    runs: 3h
  - {name: prepare, queue: training, pods: 4, resources: {cpu: 8}, runs: 1h}
