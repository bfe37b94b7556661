apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - base/namespaces.yaml
  - base/records.yaml
  - base/rbac.yaml
  - base/workloads.yaml
  - base/policies.yaml
  - base/questions.yaml
  - base/webhooks.yaml
