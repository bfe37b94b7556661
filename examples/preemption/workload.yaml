# The six steps, a minute apart: muster simulate setup.yaml workload.yaml
until: 6m
nodes:
  - {count: 2, resources: {cpu: 4, memory: 16Gi}}
jobs:
  - &slots {name: system, queue: system-low, pods: 5, gang: false, resources: {cpu: 100m, memory: 100Mi}}
  - {<<: *slots, name: low, queue: tenant-low, deleted: 2m}
  - {<<: *slots, name: normal, queue: tenant-normal, pods: 10, at: 1m, deleted: 4m}
  - {<<: *slots, name: high, queue: tenant-high, pods: 10, at: 3m}
  - {<<: *slots, name: urgent, queue: tenant-normal, pods: 10, at: 5m, priority: 9999}
