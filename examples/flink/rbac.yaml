apiVersion: v1
kind: Namespace
metadata:
  name: flink
  labels: {muster.sh/enabled: "true"}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: flink, namespace: flink}
---
# What a JobManager needs to run its TaskManagers. muster adds nothing to it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: jobmanager, namespace: flink}
rules:
  - apiGroups: [""]
    resources: [pods, configmaps, services]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: jobmanager, namespace: flink}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: jobmanager}
subjects: [{kind: ServiceAccount, name: flink, namespace: flink}]
