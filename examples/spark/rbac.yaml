apiVersion: v1
kind: Namespace
metadata:
  name: spark
  labels: {muster.sh/enabled: "true"}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: spark, namespace: spark}
---
# What a driver needs to run its executors. muster adds nothing to it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: spark-driver, namespace: spark}
rules:
  - apiGroups: [""]
    resources: [pods, configmaps, services, persistentvolumeclaims]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: spark-driver, namespace: spark}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: spark-driver}
subjects: [{kind: ServiceAccount, name: spark, namespace: spark}]
