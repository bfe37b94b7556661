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
Takes the context and a Namespace or CRD. Not empty for one that Helm must not create: the release's own namespace, and
an object that was made by hand or kept by an earlier install, which Helm would refuse to adopt.
*/}}
{{- define "muster.isProvided" }}
  {{- $release := (first .).Release }}
  {{- $object := last . }}
  {{- $name := $object.metadata.name }}
  {{- $found := lookup $object.apiVersion $object.kind "" $name }}
  {{- if dig "metadata" "deletionTimestamp" "" $found }}
    {{- fail (printf "%s %s is being deleted; first run `kubectl wait --for=delete %s/%s`" $object.kind $name (lower $object.kind) $name) }}
  {{- end }}
  {{- $notes := dig "metadata" "annotations" dict $found }}
  {{- $isOwn := and (eq (get $notes "meta.helm.sh/release-name") $release.Name) (eq (get $notes "meta.helm.sh/release-namespace") $release.Namespace) }}
  {{- if and (eq $object.kind "CustomResourceDefinition") $found (not $isOwn) }}true
    {{- /* Helm cannot upgrade it, and under another schema the API server would drop fields in silence. */}}
    {{- if ne (toJson $found.spec.versions) (toJson $object.spec.versions) }}
      {{- $label := printf "kubectl label --overwrite crd %s app.kubernetes.io/managed-by=Helm" $name }}
      {{- $annotate := printf "kubectl annotate --overwrite crd %s meta.helm.sh/release-name=%s meta.helm.sh/release-namespace=%s" $name $release.Name $release.Namespace }}
      {{- fail (printf "CRD %s is of another version of muster; to let Helm upgrade it and keep its objects, first run `%s` and `%s`, and then give Helm 4 the flag --force-conflicts" $name $label $annotate) }}
    {{- end }}
  {{- else if eq $object.kind "Namespace" }}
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
