# The fleet, for `muster sandbox --nodes 0`, which gives each of these nodes a simulated kubelet.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata:
      name: h100-0
      labels: {example.com/gpu: h100, example.com/capacity: reserved, example.com/block: a, example.com/rack: r1}
    status: {capacity: {cpu: "64", nvidia.com/gpu: "8"}}
  - apiVersion: v1
    kind: Node
    metadata:
      name: h100-1
      labels: {example.com/gpu: h100, example.com/capacity: reserved, example.com/block: a, example.com/rack: r1}
    status: {capacity: {cpu: "64", nvidia.com/gpu: "8"}}
  - apiVersion: v1
    kind: Node
    metadata:
      name: h100-2
      labels: {example.com/gpu: h100, example.com/capacity: reserved, example.com/block: a, example.com/rack: r2}
    status: {capacity: {cpu: "64", nvidia.com/gpu: "8"}}
  - apiVersion: v1
    kind: Node
    metadata:
      name: h100-3
      labels: {example.com/gpu: h100, example.com/capacity: reserved, example.com/block: a, example.com/rack: r2}
    status: {capacity: {cpu: "64", nvidia.com/gpu: "8"}}
  - apiVersion: v1
    kind: Node
    metadata:
      name: a100-0
      labels: {example.com/gpu: a100, example.com/capacity: reserved, example.com/block: b, example.com/rack: r1}
    status: {capacity: {cpu: "64", nvidia.com/gpu: "8"}}
  - apiVersion: v1
    kind: Node
    metadata:
      name: a100-1
      labels: {example.com/gpu: a100, example.com/capacity: reserved, example.com/block: b, example.com/rack: r1}
    status: {capacity: {cpu: "64", nvidia.com/gpu: "8"}}
  - apiVersion: v1
    kind: Node
    metadata:
      name: a100-2
      labels: {example.com/gpu: a100, example.com/capacity: reserved, example.com/block: b, example.com/rack: r1}
    status: {capacity: {cpu: "64", nvidia.com/gpu: "8"}}
  - apiVersion: v1
    kind: Node
    metadata:
      name: a100-3
      labels: {example.com/gpu: a100, example.com/capacity: reserved, example.com/block: b, example.com/rack: r1}
    status: {capacity: {cpu: "64", nvidia.com/gpu: "8"}}
  - apiVersion: v1
    kind: Node
    metadata:
      name: spot-0
      labels: {example.com/gpu: a100, example.com/capacity: spot}
    spec: {taints: [{key: example.com/spot, effect: NoSchedule}]}
    status: {capacity: {cpu: "64", nvidia.com/gpu: "8"}}
  - apiVersion: v1
    kind: Node
    metadata:
      name: spot-1
      labels: {example.com/gpu: a100, example.com/capacity: spot}
    spec: {taints: [{key: example.com/spot, effect: NoSchedule}]}
    status: {capacity: {cpu: "64", nvidia.com/gpu: "8"}}
  - apiVersion: v1
    kind: Node
    metadata:
      name: cpu-0
    status: {capacity: {cpu: "32"}}
  - apiVersion: v1
    kind: Node
    metadata:
      name: l40-0
      labels: {example.com/gpu: l40, example.com/capacity: reserved}
    status: {capacity: {cpu: "16"}}
  - apiVersion: v1
    kind: Node
    metadata:
      name: l40-1
      labels: {example.com/gpu: l40, example.com/capacity: reserved}
    status: {capacity: {cpu: "16"}}
  - apiVersion: v1
    kind: Node
    metadata:
      name: l40-2
      labels: {example.com/gpu: l40, example.com/capacity: reserved}
    status: {capacity: {cpu: "16"}}
  # A DRA driver would publish the rest: a class, and on each L40 node one GPU that pods may share.
  - apiVersion: resource.k8s.io/v1
    kind: DeviceClass
    metadata: {name: gpu.example.com}
    spec:
      extendedResourceName: nvidia.com/gpu
      selectors: [{cel: {expression: device.driver == "gpu.example.com"}}]
  - apiVersion: resource.k8s.io/v1
    kind: ResourceSlice
    metadata: {name: l40-0}
    spec:
      driver: gpu.example.com
      nodeName: l40-0
      pool: {name: l40-0, generation: 1, resourceSliceCount: 1}
      devices:
        - {name: gpu-0, allowMultipleAllocations: true, capacity: {memory: {value: 48Gi}}}
  - apiVersion: resource.k8s.io/v1
    kind: ResourceSlice
    metadata: {name: l40-1}
    spec:
      driver: gpu.example.com
      nodeName: l40-1
      pool: {name: l40-1, generation: 1, resourceSliceCount: 1}
      devices:
        - {name: gpu-0, allowMultipleAllocations: true, capacity: {memory: {value: 48Gi}}}
  - apiVersion: resource.k8s.io/v1
    kind: ResourceSlice
    metadata: {name: l40-2}
    spec:
      driver: gpu.example.com
      nodeName: l40-2
      pool: {name: l40-2, generation: 1, resourceSliceCount: 1}
      devices:
        - {name: gpu-0, allowMultipleAllocations: true, capacity: {memory: {value: 48Gi}}}
