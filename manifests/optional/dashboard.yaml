# The hosted dashboard. It reads the cluster once, and has each viewer's own token reviewed to see what they may get.
apiVersion: v1
kind: ServiceAccount
metadata: {name: muster-dashboard, namespace: muster-system}
---
# It writes nothing, reads no Secret, and can neither impersonate a user nor look into another's rights.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: muster-dashboard}
rules:
  - {apiGroups: [""], resources: [pods, events], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [muster.sh], resources: [gangs, jobhistories, queueusages, usagereports], verbs: [list, watch]}
  # These show which namespaces to try for a viewer who may not list namespaces.
  - {apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: muster-dashboard}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: muster-dashboard}
subjects: [{kind: ServiceAccount, name: muster-dashboard, namespace: muster-system}]
---
apiVersion: v1
kind: Service
metadata: {name: muster-dashboard, namespace: muster-system}
spec:
  selector: {app.kubernetes.io/name: muster, app.kubernetes.io/component: dashboard}
  ports: [{name: http, port: 80, targetPort: page}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: muster-dashboard, namespace: muster-system}
spec:
  replicas: 1
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: muster, app.kubernetes.io/component: dashboard}
  template:
    metadata:
      labels: {app.kubernetes.io/name: muster, app.kubernetes.io/component: dashboard}
    spec:
      serviceAccountName: muster-dashboard
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: muster
          image: muster:0.1.0
          args: [dashboard, --hosted]
          ports:
            - {name: page, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: page}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /, port: page}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
