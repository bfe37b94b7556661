{{- /* Releases every waiting pod before Helm deletes the rest. Its rights exist only while it runs. */}}
{{- define "muster.removal" -}}
name: muster-uninstall
annotations:
  helm.sh/hook: pre-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- $delete := .Values.uninstall | default dict }}
{{- $queues := .Values.queuesFrom | default "muster-system/muster-queues" | splitList "/" }}
{{- $names := dict }}
{{- range $file := (.Files.Get "kustomization.yaml" | fromYaml).resources }}
{{- range $text := $.Files.Get $file | splitList "\n---\n" }}
  {{- $object := fromYaml $text }}
  {{- $_ := set $names $object.kind (append (get $names $object.kind | default list) $object.metadata.name) }}
{{- end }}
{{- end }}
{{- if .Values.url }}
{{- /* The quota that GKE asks for otherwise comes with the Deployments. */}}
apiVersion: v1
kind: ResourceQuota
metadata:
  namespace: muster-system
  {{- include "muster.removal" . | nindent 2 }}
spec:
  scopeSelector:
    matchExpressions: [{scopeName: PriorityClass, operator: In, values: [system-cluster-critical]}]
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: muster-system
  {{- include "muster.removal" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "muster.removal" . | nindent 2 }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations, validatingadmissionpolicybindings]
    resourceNames: {{ concat $names.MutatingWebhookConfiguration $names.ValidatingWebhookConfiguration $names.ValidatingAdmissionPolicyBinding | uniq | toJson }}
    verbs: [delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings, rolebindings]
    resourceNames: {{ concat $names.ClusterRoleBinding $names.RoleBinding | uniq | toJson }}
    verbs: [delete]
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles], resourceNames: [muster-queues], verbs: [list]}
  - {apiGroups: [apps], resources: [deployments], resourceNames: [muster-reconciler], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [list, patch, deletecollection]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, patch]}
  # BEGIN removal, written by `make manifests`
  - {apiGroups: [sparkoperator.k8s.io], resources: [sparkapplications], verbs: [get, list, patch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, list, patch]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [get, list, patch]}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs, mxjobs, mpijobs], verbs: [get, list, patch]}
  - {apiGroups: [ray.io], resources: [rayclusters, rayjobs, rayservices], verbs: [get, list, patch]}
  # END
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [deletecollection]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations], resourceNames: [muster], verbs: [get]}
  {{- if $delete.deleteQueueFile }}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ last $queues | quote }}, muster-queues-in-force], verbs: [delete]}
  {{- end }}
  {{- if $delete.deleteUsageHistory }}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [muster-history], verbs: [delete]}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [usagereports.muster.sh, queueusages.muster.sh, jobhistories.muster.sh]
    verbs: [get, delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "muster.removal" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: muster-uninstall}
subjects: [{kind: ServiceAccount, name: muster-uninstall, namespace: muster-system}]
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: muster-system
  {{- include "muster.removal" . | nindent 2 }}
spec:
  backoffLimit: 3
  template:
    spec:
      serviceAccountName: muster-uninstall
      priorityClassName: system-cluster-critical
      restartPolicy: Never
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      {{- include "muster.podValues" . | nindent 6 }}
      containers:
        - name: muster
          image: {{ quote .Values.image }}
          args:
            - uninstall
            - --release-only
            {{- if $delete.deleteQueueFile }}
            - --delete-queue-file
            {{- end }}
            {{- if $delete.deleteUsageHistory }}
            - --delete-usage-history
            {{- end }}
          {{- with (.Values.resources | default dict).uninstall }}
          resources: {{ toJson . }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
