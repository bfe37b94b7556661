# The API server enforces these by itself, so updates never depend on muster being up.
# Whoever may write QueueUsage records, as muster and cluster administrators may, is exempt where that is checked.
# Elsewhere a right in every namespace tells the cluster's own controllers from a tenant.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: muster-pods}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {muster.sh/enabled: "true"}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods, pods/status, pods/resize, pods/ephemeralcontainers]
  # The API server converts both pods once for the match conditions, whatever they read, and twice more for the
  # validations. So a node's report, and any other update that no validation could refuse, stops here.
  matchConditions:
    - name: may-break-a-rule
      expression: |-
        request.userInfo.username != 'system:serviceaccount:muster-system:muster-reconciler'
        && (object.metadata.?labels != oldObject.metadata.?labels
          || object.metadata.?annotations != oldObject.metadata.?annotations
          || (request.?subResource.orValue('') != 'status'
            ? object.spec != oldObject.spec
            : !('system:nodes' in request.userInfo.?groups.orValue([])
              || authorizer.group('').resource('pods').subresource('status').check('patch').allowed())))
  variables:
    - name: exempt
      expression: authorizer.group('muster.sh').resource('queueusages').check('patch').allowed()
    - name: marks
      expression: |-
        [[object.metadata.?labels.orValue({}), oldObject.metadata.?labels.orValue({})],
         [object.metadata.?annotations.orValue({}), oldObject.metadata.?annotations.orValue({})]]
    - name: believed
      expression: |-
        [object, oldObject].map(pod, [
          dyn(pod.?status.?phase), dyn(pod.?status.?nominatedNodeName), dyn(pod.?status.?startTime),
          dyn(pod.?status.?resourceClaimStatuses), dyn(pod.?status.?extendedResourceClaimStatus),
          dyn(pod.?status.?resources), dyn(pod.?status.?allocatedResources),
          dyn(pod.?status.?containerStatuses), dyn(pod.?status.?initContainerStatuses),
          dyn(pod.?status.?conditions.orValue([]).filter(c,
            c.type in ['PodScheduled', 'DisruptionTarget', 'PodResizePending']))])
  validations:
    - message: only muster lifts the scheduling gate muster.sh/admission; the pod's PodScheduled condition says why it waits
      reason: Forbidden
      expression: |-
        !oldObject.spec.?schedulingGates.orValue([]).exists(g, g.name == 'muster.sh/admission')
        || object.spec.?schedulingGates.orValue([]).exists(g, g.name == 'muster.sh/admission')
        || variables.exempt
    - message: a pod's queue and priority cannot change by an edit; while it waits, use `muster move` or `muster priority`
      reason: Forbidden
      expression: |-
        variables.marks.all(pair, pair[0] == pair[1]
          || ['muster.sh/queue', 'yunikorn.apache.org/queue', 'queue', 'scheduling.volcano.sh/queue-name',
            'volcano.sh/queue-name', 'kueue.x-k8s.io/queue-name', 'kai.scheduler/queue', 'kueue.x-k8s.io/priority-class',
            'muster.sh/priority'].all(key, pair[0][?key] == pair[1][?key]
            || !(key.startsWith('muster.sh/') || has(oldObject.spec.schedulingGates))))
    # The webhook judges orders and time limits, but does not see an edit through a subresource.
    - message: muster.sh/ labels and annotations cannot change once a pod exists; use `muster move`, or create a new pod
      reason: Forbidden
      expression: |-
        variables.marks.all(pair, pair[0] == pair[1] || pair.all(side, side.all(key,
          !key.startsWith('muster.sh/') || (key in pair[0] && key in pair[1] && pair[0][key] == pair[1][key])
          || (key in ['muster.sh/orders', 'muster.sh/time-limit'] && request.?subResource.orValue('') == ''))
          && (request.?subResource.orValue('') == ''
            || pair[0][?'kueue.x-k8s.io/max-exec-time-seconds'] == pair[1][?'kueue.x-k8s.io/max-exec-time-seconds'])))
        || variables.exempt
    - message: only nodes and the cluster's controllers set a pod's phase, node, start, container states and scheduling
      reason: Forbidden
      expression: |-
        request.?subResource.orValue('') != 'status' || 'system:nodes' in request.userInfo.?groups.orValue([])
        || variables.believed[0] == variables.believed[1]
        || ['patch', 'update'].exists(verb,
          authorizer.group('').resource('pods').subresource('status').check(verb).allowed())
    # An executor that started while the webhook was down has nothing else by which muster would know it.
    - message: a Spark executor keeps its labels spark-role and spark-app-selector
      reason: Forbidden
      expression: |-
        variables.marks[0][1][?'spark-role'].orValue('') != 'executor'
        || ['spark-role', 'spark-app-selector'].all(key, variables.marks[0][0][?key] == variables.marks[0][1][?key])
        || variables.exempt
    # An alpha feature of 1.30 and 1.31 resizes by an ordinary update, which the webhook for growth does not see.
    - message: a pod in this namespace can grow only through its resize subresource, which needs Kubernetes 1.32
      reason: Forbidden
      expression: |-
        request.?subResource.orValue('') != '' || object.spec == oldObject.spec
        || (object.spec.containers + object.spec.?initContainers.orValue([])).all(c,
          (oldObject.spec.containers + oldObject.spec.?initContainers.orValue([])).exists(o, o.name == c.name
            && c.?resources.?requests.orValue({}).all(r, !quantity(string(c.resources.requests[r]))
              .isGreaterThan(quantity(string(o.?resources.?requests[?r].orValue('0')))))))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: muster-pods}
spec: {policyName: muster-pods, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: muster-new-pods}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [muster-placeholders]}]
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  # Validations convert the pod three times and a match condition once, so ordinary pods stop here.
  matchConditions:
    - name: may-break-a-rule
      expression: |-
        object.spec.?priorityClassName.orValue('').startsWith('muster-placeholder-')
        || ('muster.sh/assigned-queue' in object.metadata.?annotations.orValue({})
          && !object.spec.?schedulingGates.orValue([]).exists(g, g.name == 'muster.sh/admission'))
        || object.metadata.?labels[?'spark-role'].orValue('') == 'executor'
  validations:
    - message: the muster-placeholder-* PriorityClasses are for muster's placeholders only
      reason: Forbidden
      expression: "!object.spec.?priorityClassName.orValue('').startsWith('muster-placeholder-')"
    # Spark executors pass while the webhook is down, and must not look as if it had admitted them.
    - message: muster.sh/assigned-queue is written by muster's webhook; remove it
      reason: Forbidden
      expression: |-
        !('muster.sh/assigned-queue' in object.metadata.?annotations.orValue({}))
        || object.spec.?schedulingGates.orValue([]).exists(g, g.name == 'muster.sh/admission')
        || namespaceObject.metadata.?labels[?'muster.sh/enabled'].orValue('') != 'true'
    - message: muster.sh/user and muster.sh/groups of a Spark executor must be the caller's own; remove them
      reason: Forbidden
      expression: |-
        object.metadata.?labels[?'spark-role'].orValue('') != 'executor'
        || namespaceObject.metadata.?labels[?'muster.sh/enabled'].orValue('') != 'true'
        || (object.metadata.?annotations[?'muster.sh/user'].orValue(request.userInfo.username)
            == request.userInfo.username
          && object.metadata.?annotations[?'muster.sh/groups'].orValue('[]')
            in ['[]', '[' + request.userInfo.?groups.orValue([]).map(g, strings.quote(g)).join(',') + ']'])
        || authorizer.group('').resource('pods').check('create').allowed()
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: muster-new-pods}
spec: {policyName: muster-new-pods, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: muster-records}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [muster.sh], apiVersions: ["*"], operations: [CREATE, UPDATE, DELETE], resources: [gangs, usagereports, jobhistories]}
  matchConditions:
    - name: not-muster
      expression: request.userInfo.username != 'system:serviceaccount:muster-system:muster-reconciler'
  validations:
    - message: only muster writes Gang records, UsageReports and JobHistories
      reason: Forbidden
      expression: |-
        authorizer.group('muster.sh').resource('queueusages').check('patch').allowed()
        || (request.operation == 'DELETE' && authorizer.group('muster.sh').resource(request.resource.resource).check('delete').allowed())
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: muster-records}
spec: {policyName: muster-records, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: muster-side-doors}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {muster.sh/enabled: "true"}
    resourceRules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE], resources: [controllerrevisions]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [bindings, pods/binding]}
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], operations: [UPDATE], resources: [resourceclaims/status]}
  matchConditions:
    - name: not-the-scheduler
      expression: request.userInfo.username != 'system:kube-scheduler'
  validations:
    - message: a ControllerRevision could make a StatefulSet's pods in another user's name, so only controllers write one
      reason: Forbidden
      expression: |-
        request.resource.resource != 'controllerrevisions'
        || authorizer.group('apps').resource('controllerrevisions').check('create').allowed()
    - message: only kube-scheduler and the cluster's controllers allocate a ResourceClaim
      reason: Forbidden
      expression: |-
        request.resource.resource != 'resourceclaims' || object.?status.?allocation == oldObject.?status.?allocation
        || ['patch', 'update'].exists(verb,
          authorizer.group('resource.k8s.io').resource('resourceclaims').subresource('status').check(verb).allowed())
    - message: a Binding's labels and annotations are copied to the pod, so none of them may be muster's or Spark's
      reason: Forbidden
      expression: |-
        request.resource.resource in ['controllerrevisions', 'resourceclaims']
        || [object.metadata.?labels.orValue({}), object.metadata.?annotations.orValue({})].all(marks,
          marks.all(key, !key.startsWith('muster.sh/') && !key.startsWith('spark-')))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: muster-side-doors}
spec: {policyName: muster-side-doors, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: muster-namespaces}
spec:
  failurePolicy: Fail
  matchConstraints:
    objectSelector:
      matchExpressions: [{key: muster.sh/enabled, operator: Exists}]
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [namespaces, namespaces/status, namespaces/finalize]
  variables:
    - name: notes
      expression: "[object, oldObject].map(each, each.metadata.?annotations.orValue({}))"
  validations:
    # A Role with every right in a namespace also lets its holder edit the Namespace.
    - message: only who may edit every namespace changes muster.sh/enabled, or a namespace's quota and parent queue
      reason: Forbidden
      expression: |-
        (object.metadata.?labels[?'muster.sh/enabled'] == oldObject.metadata.?labels[?'muster.sh/enabled']
          && variables.notes.all(side, side.all(key,
            !key.startsWith('yunikorn.apache.org/') || variables.notes[0][?key] == variables.notes[1][?key])))
        || ['patch', 'update'].exists(verb, authorizer.group('').resource('namespaces').check(verb).allowed())
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: muster-namespaces}
spec: {policyName: muster-namespaces, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: muster-jobs}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {muster.sh/enabled: "true"}
    resourceRules:
      - {apiGroups: [batch], apiVersions: [v1], operations: [UPDATE], resources: [jobs, jobs/status]}
  matchConditions:
    - name: has-new-marks
      expression: |-
        object.metadata.?labels != oldObject.metadata.?labels || object.metadata.?annotations != oldObject.metadata.?annotations
        || object.spec.template.?metadata != oldObject.spec.template.?metadata
  validations:
    - message: a Job's queue and priority cannot change by an edit; while it waits, use `muster move` or `muster priority`
      reason: Forbidden
      expression: |-
        [[object, oldObject], [object.spec.template, oldObject.spec.template]].all(pair,
          ['muster.sh/queue', 'yunikorn.apache.org/queue', 'queue', 'scheduling.volcano.sh/queue-name',
            'volcano.sh/queue-name', 'kueue.x-k8s.io/queue-name', 'kai.scheduler/queue', 'kueue.x-k8s.io/priority-class',
            'muster.sh/priority'].all(key, pair[0].?metadata.?labels[?key] == pair[1].?metadata.?labels[?key]
            && pair[0].?metadata.?annotations[?key] == pair[1].?metadata.?annotations[?key]))
    - message: a Job's orders and time limit cannot change through its status
      reason: Forbidden
      expression: |-
        request.?subResource.orValue('') == ''
        || ['muster.sh/orders', 'muster.sh/time-limit', 'kueue.x-k8s.io/max-exec-time-seconds'].all(key,
          object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key]
          && object.metadata.?labels[?key] == oldObject.metadata.?labels[?key])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: muster-jobs}
spec: {policyName: muster-jobs, validationActions: [Deny]}
