# Ten nodes in five racks. The sandbox gives each a simulated kubelet. A real cluster needs only the labels.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata: {name: h100-0, labels: {example.com/gpu: h100, example.com/rack: r1}}
    status: {capacity: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}}
  - apiVersion: v1
    kind: Node
    metadata: {name: h100-1, labels: {example.com/gpu: h100, example.com/rack: r1}}
    status: {capacity: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}}
  - apiVersion: v1
    kind: Node
    metadata: {name: h100-2, labels: {example.com/gpu: h100, example.com/rack: r2}}
    status: {capacity: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}}
  - apiVersion: v1
    kind: Node
    metadata: {name: h100-3, labels: {example.com/gpu: h100, example.com/rack: r2}}
    status: {capacity: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}}
  - apiVersion: v1
    kind: Node
    metadata: {name: a100-0, labels: {example.com/gpu: a100, example.com/rack: r3}}
    status: {capacity: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}}
  - apiVersion: v1
    kind: Node
    metadata: {name: a100-1, labels: {example.com/gpu: a100, example.com/rack: r3}}
    status: {capacity: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}}
  - apiVersion: v1
    kind: Node
    metadata: {name: a100-2, labels: {example.com/gpu: a100, example.com/rack: r4}}
    status: {capacity: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}}
  - apiVersion: v1
    kind: Node
    metadata: {name: a100-3, labels: {example.com/gpu: a100, example.com/rack: r4}}
    status: {capacity: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}}
  - apiVersion: v1
    kind: Node
    metadata: {name: cpu-0, labels: {example.com/rack: r5}}
    status: {capacity: {cpu: "64", memory: 512Gi}}
  - apiVersion: v1
    kind: Node
    metadata: {name: cpu-1, labels: {example.com/rack: r5}}
    status: {capacity: {cpu: "64", memory: 512Gi}}
