# GKE admits a system-cluster-critical pod only where a quota covers that class. This one limits nothing.
apiVersion: v1
kind: ResourceQuota
metadata: {name: muster-critical-pods, namespace: muster-system}
spec:
  scopeSelector:
    matchExpressions: [{scopeName: PriorityClass, operator: In, values: [system-cluster-critical]}]
---
apiVersion: v1
kind: Service
metadata: {name: muster-webhook, namespace: muster-system}
spec:
  selector: {app.kubernetes.io/name: muster, app.kubernetes.io/component: webhook}
  ports: [{name: https, port: 443, targetPort: webhook}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: muster-webhook, namespace: muster-system}
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: muster, app.kubernetes.io/component: webhook}
  template:
    metadata:
      labels: {app.kubernetes.io/name: muster, app.kubernetes.io/component: webhook}
    spec:
      serviceAccountName: muster-webhook
      priorityClassName: system-cluster-critical
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: muster, app.kubernetes.io/component: webhook}
      containers:
        - name: muster
          image: muster:0.2.0
          args: [serve, --role=webhook]
          ports:
            - {name: status, containerPort: 8080}
            - {name: webhook, containerPort: 8443}
          readinessProbe:
            httpGet: {path: /readyz, port: status}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: status}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # Requests keep coming until the API server hears that the endpoint is gone.
          lifecycle:
            preStop: {sleep: {seconds: 5}}
          # Python loads TLS keys only from files.
          volumeMounts: [{name: scratch, mountPath: /tmp}]
      volumes:
        - {name: scratch, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: muster-webhook, namespace: muster-system}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: muster, app.kubernetes.io/component: webhook}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: muster-reconciler, namespace: muster-system}
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: muster, app.kubernetes.io/component: reconciler}
  template:
    metadata:
      labels: {app.kubernetes.io/name: muster, app.kubernetes.io/component: reconciler}
    spec:
      serviceAccountName: muster-reconciler
      priorityClassName: system-cluster-critical
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: muster, app.kubernetes.io/component: reconciler}
      containers:
        - name: muster
          image: muster:0.2.0
          args: [serve, --role=reconciler]
          ports:
            - {name: status, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: status}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: status}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: muster-reconciler, namespace: muster-system}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: muster, app.kubernetes.io/component: reconciler}
