{{- $monitor := .Values.podMonitor | default dict }}
{{- if $monitor.enabled }}
{{- if .Values.url }}{{ fail "podMonitor: with url, muster has no pods to monitor" }}{{ end }}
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
      honorLabels: true
      {{- with $monitor.interval }}
      interval: {{ . }}
      {{- end }}
{{- end }}
