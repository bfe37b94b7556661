{{- /* The kustomize base, with the values applied as `muster manifests` applies its flags. */}}
{{- $flags := list }}
{{- range .Values.trustedControllers }}{{ $flags = append $flags (print "--trusted-controller=" .) }}{{ end }}
{{- range .Values.replaceSchedulers }}{{ $flags = append $flags (print "--replace-scheduler=" .) }}{{ end }}
{{- with .Values.queuesFrom }}{{ $flags = append $flags (print "--queues-from=" .) }}{{ end }}
{{- with .Values.placeholderImage }}{{ $flags = append $flags (print "--placeholder-image=" .) }}{{ end }}
{{- if .Values.autoscaling }}{{ $flags = append $flags "--autoscaling" }}{{ end }}
{{- $queues := .Values.queuesFrom | default "muster-system/muster-queues" | splitList "/" }}

{{- range $file := (.Files.Get "kustomization.yaml" | fromYaml).resources }}
{{- range $text := $.Files.Get $file | splitList "\n---\n" }}
  {{- $object := fromYaml $text }}
  {{- if eq $object.kind "Deployment" }}
    {{- $container := first $object.spec.template.spec.containers }}
    {{- $_ := set $container "image" $.Values.image }}
    {{- $_ = set $container "args" (concat $container.args $flags) }}
  {{- end }}
  {{- if eq $object.metadata.name "muster-queues" }}
    {{- $_ := set $object.metadata "namespace" (first $queues) }}
    {{- range $object.rules }}{{ $_ = set . "resourceNames" (rest $queues) }}{{ end }}
  {{- end }}
  {{- range $hook := $object.webhooks }}
    {{- with $.Values.url }}
      {{- $_ := set $hook "clientConfig" (dict "url" (print (trimSuffix "/" .) $hook.clientConfig.service.path)) }}
    {{- end }}
    {{- if eq $hook.name "queues.muster.sh" }}
      {{- $_ := set $hook.namespaceSelector.matchLabels "kubernetes.io/metadata.name" (first $queues) }}
      {{- $_ = set (first $hook.matchConditions) "expression" (printf "object.metadata.name == '%s'" (last $queues)) }}
    {{- end }}
  {{- end }}
  {{- /* Helm needs the release's namespace before it can install anything. */}}
  {{- $exists := and (eq $object.kind "Namespace") (eq $object.metadata.name $.Release.Namespace) }}
  {{- $unused := and $.Values.url (has $object.kind (list "Deployment" "Service" "PodDisruptionBudget")) }}
  {{- if not (or $exists $unused) }}
---
{{ toYaml $object }}
  {{- end }}
{{- end }}
{{- end }}
