apiVersion: v1
kind: ServiceAccount
metadata: {name: muster-webhook, namespace: muster-system}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: muster-reconciler, namespace: muster-system}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: muster-placeholder, namespace: muster-placeholders}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: muster-webhook}
rules:
  # WouldRefuse, in namespaces that muster only observes.
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  # A pod that joins a live gang is accepted, whatever has changed in the queue file.
  - {apiGroups: [muster.sh], resources: [gangs], verbs: [list, watch]}
  # A PodGroup can name its pods' queue and PriorityClass.
  - apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io, scheduling.run.ai, scheduling.k8s.io]
    resources: [podgroups]
    verbs: [list, watch]
  - {apiGroups: [kueue.x-k8s.io], resources: [workloadpriorityclasses], verbs: [list, watch]}
  # A pod gets its user, its queue and its gang from the operator's object that it is part of.
  # BEGIN webhook, written by `make manifests`
  - {apiGroups: [sparkoperator.k8s.io], resources: [sparkapplications, scheduledsparkapplications], verbs: [list, watch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [list, watch]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [list, watch]}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs, mxjobs, mpijobs], verbs: [list, watch]}
  - {apiGroups: [ray.io], resources: [rayclusters, rayjobs, rayservices], verbs: [list, watch]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list, watch]}
  - {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [list, watch]}
  # END
  - {apiGroups: [trainer.kubeflow.org], resources: [clustertrainingruntimes, trainingruntimes], verbs: [list, watch]}
  # Whose token a scraper sends, whether it may read the metrics, and whether a caller is an object's operator.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [muster]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: muster-webhook}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: muster-webhook}
subjects: [{kind: ServiceAccount, name: muster-webhook, namespace: muster-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: muster-webhook, namespace: muster-system}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [muster-webhook-tls], verbs: [get, update]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [muster-queues-in-force], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: muster-webhook, namespace: muster-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: muster-webhook}
subjects: [{kind: ServiceAccount, name: muster-webhook, namespace: muster-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: muster-reconciler}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  - apiGroups: [""]
    resources: [nodes, resourcequotas, limitranges, persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  # A Spark driver's conf, by name. Without this rule Spark gangs need declared task groups.
  - {apiGroups: [""], resources: [configmaps], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch, patch]}
  # Their replicas say whether a deleted member will be replaced.
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, csidrivers, csistoragecapacities], verbs: [list, watch]}
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices, resourceclaims, resourceclaimtemplates, devicetaintrules]
    verbs: [list, watch]
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch, create]}
  - apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io, scheduling.run.ai, scheduling.k8s.io]
    resources: [podgroups]
    verbs: [list, watch]
  # Volcano's controllers make no pods until their PodGroup says Inqueue.
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups, podgroups/status], verbs: [patch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloadpriorityclasses], verbs: [list, watch]}
  # Operators' objects give their gangs' sizes. Those that have a suspend field are stopped through it.
  # BEGIN reconciler, written by `make manifests`
  - {apiGroups: [sparkoperator.k8s.io], resources: [sparkapplications], verbs: [get, list, watch, patch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, list, watch, patch]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [get, list, watch, patch]}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs, mxjobs, mpijobs], verbs: [get, list, watch, patch]}
  - {apiGroups: [ray.io], resources: [rayclusters, rayjobs, rayservices], verbs: [get, list, watch, patch]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list, watch]}
  - {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [list, watch]}
  # END
  - {apiGroups: [muster.sh], resources: [gangs, queueusages, usagereports, jobhistories], verbs: [list, create, patch, delete]}
  # The key that shows a question to have come through the API server.
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [muster], verbs: [get]}
  # Whose token a scraper sends, and whether it may read the metrics.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: muster-reconciler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: muster-reconciler}
subjects: [{kind: ServiceAccount, name: muster-reconciler, namespace: muster-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: muster-reconciler, namespace: muster-system}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [muster-reconciler], verbs: [get, update]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [muster-queues-in-force], verbs: [get, create, patch, delete]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [muster-history], verbs: [get, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: muster-reconciler, namespace: muster-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: muster-reconciler}
subjects: [{kind: ServiceAccount, name: muster-reconciler, namespace: muster-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: muster-reconciler, namespace: muster-placeholders}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: muster-reconciler, namespace: muster-placeholders}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: muster-reconciler}
subjects: [{kind: ServiceAccount, name: muster-reconciler, namespace: muster-system}]
---
# These two follow --queues-from.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: muster-queues, namespace: muster-system}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [muster-queues], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: muster-queues, namespace: muster-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: muster-queues}
subjects:
  - {kind: ServiceAccount, name: muster-webhook, namespace: muster-system}
  - {kind: ServiceAccount, name: muster-reconciler, namespace: muster-system}
---
# For scrapers. The status port is plain HTTP, so the token that is sent to it should be good for nothing but metrics.
apiVersion: v1
kind: ServiceAccount
metadata: {name: muster-metrics, namespace: muster-system}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: muster-metrics}
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: muster-metrics}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: muster-metrics}
subjects: [{kind: ServiceAccount, name: muster-metrics, namespace: muster-system}]
---
# Whoever can view a namespace can view its gangs, and ask the leader about them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: muster-viewer
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - {apiGroups: [muster.sh], resources: [gangs, queueusages, usagereports, jobhistories], verbs: [get, list, watch]}
  - {apiGroups: [muster.sh], resources: [questions], verbs: [create]}
---
# The Lease tells anyone whether the records are being kept up.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: muster-status, namespace: muster-system}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [muster-reconciler], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: muster-status, namespace: muster-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: muster-status}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}]
