{{- /* The kustomize base, with the values applied as `muster manifests` applies its flags. */}}
{{- $flags := list }}
{{- range .Values.trustedControllers }}{{ $flags = append $flags (print "--trusted-controller=" .) }}{{ end }}
{{- range .Values.replaceSchedulers }}{{ $flags = append $flags (print "--replace-scheduler=" .) }}{{ end }}
{{- with .Values.queuesFrom }}{{ $flags = append $flags (print "--queues-from=" .) }}{{ end }}
{{- with .Values.placeholderImage }}{{ $flags = append $flags (print "--placeholder-image=" .) }}{{ end }}
{{- if .Values.autoscaling }}{{ $flags = append $flags "--autoscaling" }}{{ end }}
{{- $queues := .Values.queuesFrom | default "muster-system/muster-queues" | splitList "/" }}
{{- $port := int .Values.webhookPort }}
{{- if and $port .Values.url }}{{ fail "webhookPort: with url, give the port in the URL" }}{{ end }}

{{- $files := (.Files.Get "kustomization.yaml" | fromYaml).resources }}
{{- if .Values.hostedDashboard }}{{ $files = append $files "optional/dashboard.yaml" }}{{ end }}
{{- range $file := $files }}
{{- range $text := $.Files.Get $file | splitList "\n---\n" }}
  {{- $object := fromYaml $text }}
  {{- if eq $object.kind "Deployment" }}
    {{- $pod := $object.spec.template.spec }}
    {{- $container := first $pod.containers }}
    {{- $_ := set $container "image" $.Values.image }}
    {{- if eq (first $container.args) "serve" }}{{ $_ = set $container "args" (concat $container.args $flags) }}{{ end }}
    {{- $_ = merge $pod (include "muster.podValues" $ | fromYaml) }}
    {{- with get ($.Values.resources | default dict) (trimPrefix "muster-" $object.metadata.name) }}
      {{- $_ = mergeOverwrite $container.resources . }}
    {{- end }}
    {{- range $container.ports }}
      {{- if and $port (eq .name "webhook") (ne $port (int .containerPort)) }}
        {{- $_ = set . "containerPort" $port }}
        {{- $_ = set $container "args" (append $container.args (print "--webhook-address=:" $port)) }}
        {{- if lt $port 1024 }}
          {{- $sysctl := dict "name" "net.ipv4.ip_unprivileged_port_start" "value" (toString $port) }}
          {{- $_ = set $pod.securityContext "sysctls" (list $sysctl) }}
        {{- end }}
      {{- end }}
    {{- end }}
  {{- end }}
  {{- /* The API server copies these to each placeholder. Kubernetes' own pause image needs none. */}}
  {{- if and (eq $object.kind "ServiceAccount") (eq $object.metadata.name "muster-placeholder") $.Values.placeholderImage }}
    {{- with $.Values.imagePullSecrets }}{{ $_ := set $object "imagePullSecrets" . }}{{ end }}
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
  {{- if and (eq $object.kind "CustomResourceDefinition") ($.Values.uninstall | default dict).deleteUsageHistory }}
    {{- $_ := unset ($object.metadata.annotations | default dict) "helm.sh/resource-policy" }}
  {{- end }}
  {{- $exists := false }}
  {{- if has $object.kind (list "Namespace" "CustomResourceDefinition") }}
    {{- $exists = include "muster.isProvided" (list $ $object) }}
  {{- end }}
  {{- $unused := and $.Values.url (has $object.kind (list "Deployment" "Service" "PodDisruptionBudget" "ResourceQuota")) }}
  {{- if not (or $exists $unused) }}
---
{{ toYaml $object }}
  {{- end }}
{{- end }}
{{- end }}
