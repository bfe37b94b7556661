{{- /* Releases every waiting pod before Helm deletes the rest. Its rights exist only while it runs. */}}
{{- define "muster.removal" -}}
name: muster-uninstall
annotations:
  helm.sh/hook: pre-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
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
    resourceNames: [muster, muster-pods, muster-new-pods, muster-records]
    verbs: [delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings, rolebindings]
    resourceNames: [muster-webhook, muster-reconciler, muster-queues]
    verbs: [delete]
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles], resourceNames: [muster-queues], verbs: [list]}
  - {apiGroups: [apps], resources: [deployments], resourceNames: [muster-reconciler], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [list, patch, deletecollection]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, patch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [deletecollection]}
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
      containers:
        - name: muster
          image: {{ quote .Values.image }}
          args: [uninstall, --release-only]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
