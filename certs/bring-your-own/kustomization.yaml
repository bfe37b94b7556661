# Put tls.crt, tls.key and ca.crt beside this file. The certificate must name muster-webhook.muster-system.svc.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../manifests
secretGenerator:
  - name: muster-webhook-tls
    namespace: muster-system
    type: kubernetes.io/tls
    files: [tls.crt, tls.key, ca.crt]
    options: {disableNameSuffixHash: true}
