{{- /* `helm upgrade --reuse-values` leaves out the defaults of values that the older chart lacked, so any may be nil. */}}

{{- /* The fields that all of muster's own pods take from the values. */}}
{{- define "muster.podValues" }}
{{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" }}
{{- with get $.Values $field }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- /*
Takes the context and a Namespace or CRD. Not empty for a namespace that Helm must not create: the release's own, and
one that was made by hand or left by a release of another name, which Helm would refuse to adopt.
*/}}
{{- define "muster.isProvided" }}
  {{- $release := (first .).Release }}
  {{- $object := last . }}
  {{- $name := $object.metadata.name }}
  {{- $found := lookup $object.apiVersion $object.kind "" $name }}
  {{- if dig "metadata" "deletionTimestamp" "" $found }}
    {{- fail (printf "%s %s is being deleted; first run `kubectl wait --for=delete %s/%s`" $object.kind $name (lower $object.kind) $name) }}
  {{- end }}
  {{- if eq $object.kind "Namespace" }}
    {{- $notes := dig "metadata" "annotations" dict $found }}
    {{- $isOwn := and (eq (get $notes "meta.helm.sh/release-name") $release.Name) (eq (get $notes "meta.helm.sh/release-namespace") $release.Namespace) }}
    {{- if eq $name $release.Namespace }}true
    {{- else if and $found (not $isOwn) }}true
      {{- /* The reconciler may create any pod there, and only this label keeps it from making a privileged one. */}}
      {{- $label := "pod-security.kubernetes.io/enforce" }}
      {{- if and (eq $name "muster-placeholders") (ne (dig "metadata" "labels" $label "" $found) "restricted") }}
        {{- fail (printf "first run `kubectl label --overwrite namespace %s %s=restricted`" $name $label) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
