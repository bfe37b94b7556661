{{- $monitor := .Values.podMonitor | default dict }}
{{- if $monitor.enabled }}
{{- if .Values.url }}{{ fail "podMonitor: with url, muster has no pods to monitor" }}{{ end }}
# A PodMonitor can take a token only from a Secret. Kubernetes fills this one in.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: muster-metrics-token
  namespace: muster-system
  annotations: {kubernetes.io/service-account.name: muster-metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: muster
  namespace: muster-system
  {{- with $monitor.labels }}
  labels: {{ toJson . }}
  {{- end }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {app.kubernetes.io/name: muster}
  podMetricsEndpoints:
    - port: status
      path: /metrics
      authorization:
        credentials: {name: muster-metrics-token, key: token}
      honorLabels: true
      {{- with $monitor.interval }}
      interval: {{ . }}
      {{- end }}
{{- end }}
