# A namespace for each team, which has opted in to muster, and one user who may edit it.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Namespace
    metadata: {name: inference, labels: {muster.sh/enabled: "true"}}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: team, namespace: inference}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
    subjects: [{kind: User, name: ivan}]
  - apiVersion: v1
    kind: Namespace
    metadata: {name: llm, labels: {muster.sh/enabled: "true"}}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: team, namespace: llm}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
    subjects: [{kind: User, name: lena}]
  - apiVersion: v1
    kind: Namespace
    metadata: {name: vision, labels: {muster.sh/enabled: "true"}}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: team, namespace: vision}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
    subjects: [{kind: User, name: ann}]
  - apiVersion: v1
    kind: Namespace
    metadata: {name: speech, labels: {muster.sh/enabled: "true"}}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: team, namespace: speech}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
    subjects: [{kind: User, name: sam}]
  - apiVersion: v1
    kind: Namespace
    metadata: {name: data, labels: {muster.sh/enabled: "true"}}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: team, namespace: data}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
    subjects: [{kind: User, name: dana}]
  - apiVersion: v1
    kind: Namespace
    metadata: {name: students, labels: {muster.sh/enabled: "true"}}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: team, namespace: students}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
    subjects: [{kind: User, name: stef}]
  # Spark's driver creates its executors under this account.
  - apiVersion: v1
    kind: ServiceAccount
    metadata: {name: spark, namespace: data}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: spark, namespace: data}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
    subjects: [{kind: ServiceAccount, name: spark, namespace: data}]
  # The sandbox has no StorageClass, so this volume serves the claim of examples/checkpoint.
  - apiVersion: v1
    kind: PersistentVolume
    metadata: {name: checkpoints}
    spec:
      capacity: {storage: 1Gi}
      accessModes: [ReadWriteOnce]
      hostPath: {path: /var/checkpoints}
