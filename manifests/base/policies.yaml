# The API server enforces these by itself, so updates never depend on muster being up.
# Whoever may write QueueUsage records, as muster and cluster administrators may, is exempt where that is checked.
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
  matchConditions:
    - name: not-muster
      expression: request.userInfo.username != 'system:serviceaccount:muster-system:muster-reconciler'
  variables:
    - name: exempt
      expression: authorizer.group('muster.sh').resource('queueusages').check('patch').allowed()
    - name: marks
      expression: |-
        [[object.metadata.?labels.orValue({}), oldObject.metadata.?labels.orValue({})],
         [object.metadata.?annotations.orValue({}), oldObject.metadata.?annotations.orValue({})]]
    - name: requests
      expression: |-
        [object.spec, oldObject.spec].map(s,
          (s.containers + s.?initContainers.orValue([]) + [s]).map(c, c.?resources.?requests.orValue({})))
  validations:
    - message: only muster lifts the scheduling gate muster.sh/admission; the pod's PodScheduled condition says why it waits
      reason: Forbidden
      expression: |-
        !oldObject.spec.?schedulingGates.orValue([]).exists(g, g.name == 'muster.sh/admission')
        || object.spec.?schedulingGates.orValue([]).exists(g, g.name == 'muster.sh/admission')
        || variables.exempt
    - message: muster.sh/ labels and annotations cannot change once a pod exists; create a new pod instead
      reason: Forbidden
      expression: |-
        variables.marks.all(pair, pair[0] == pair[1] || pair.all(side, side.all(key,
          !key.startsWith('muster.sh/') || (key in pair[0] && key in pair[1] && pair[0][key] == pair[1][key]))))
        || variables.exempt
    - message: a pod that muster admitted cannot grow in place, which could pass its queue's max; create a larger pod instead
      reason: Forbidden
      expression: |-
        object.spec == oldObject.spec || variables.requests[0] == variables.requests[1]
        || (object.spec.containers + object.spec.?initContainers.orValue([])).all(c,
          (oldObject.spec.containers + oldObject.spec.?initContainers.orValue([])).exists(o, o.name == c.name
            && c.?resources.?requests.orValue({}).all(r, !quantity(string(c.resources.requests[r]))
              .isGreaterThan(quantity(string(o.?resources.?requests[?r].orValue('0')))))))
        && object.spec.?resources.?requests.orValue({}) == oldObject.spec.?resources.?requests.orValue({})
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
      - {apiGroups: [muster.sh], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [gangs]}
  matchConditions:
    - name: not-muster
      expression: request.userInfo.username != 'system:serviceaccount:muster-system:muster-reconciler'
  validations:
    - message: only muster writes Gang records
      reason: Forbidden
      expression: authorizer.group('muster.sh').resource('queueusages').check('patch').allowed()
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: muster-records}
spec: {policyName: muster-records, validationActions: [Deny]}
