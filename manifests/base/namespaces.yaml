# Helm leaves both: one holds the queue file, and either would still be terminating at the next install.
apiVersion: v1
kind: Namespace
metadata:
  name: muster-system
  annotations:
    helm.sh/resource-policy: keep
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: Namespace
metadata:
  name: muster-placeholders
  annotations:
    helm.sh/resource-policy: keep
  labels:
    pod-security.kubernetes.io/enforce: restricted
