# A private CA, and a serving certificate from it. muster serves the Secret and publishes its ca.crt.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: muster-self-signed, namespace: muster-system}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: muster-root, namespace: muster-system}
spec:
  isCA: true
  commonName: muster-root
  secretName: muster-root
  duration: 87600h
  issuerRef: {name: muster-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: muster-root, namespace: muster-system}
spec:
  ca: {secretName: muster-root}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: muster-webhook, namespace: muster-system}
spec:
  secretName: muster-webhook-tls
  dnsNames: [muster-webhook.muster-system.svc]
  issuerRef: {name: muster-root}
