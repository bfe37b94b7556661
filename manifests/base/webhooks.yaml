# muster fills in each caBundle. A match condition converts the whole pod, so an objectSelector saves most of them.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: muster}
webhooks:
  - name: pods.muster.sh
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 10
    reinvocationPolicy: IfNeeded
    clientConfig:
      service: {namespace: muster-system, name: muster-webhook, path: /mutate}
    namespaceSelector:
      matchLabels: {muster.sh/enabled: "true"}
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, muster-system, muster-placeholders]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    matchConditions:
      - name: not-a-mirror-or-daemon-pod
        expression: |-
          !request.userInfo.username.startsWith('system:node:')
          && request.userInfo.username != 'system:serviceaccount:kube-system:daemon-set-controller'
          && !(request.userInfo.username == 'system:kube-controller-manager'
            && object.metadata.?ownerReferences.orValue([]).exists(o, o.kind == 'DaemonSet'))
      - name: not-a-spark-executor
        expression: |-
          object.metadata.?labels[?'spark-role'].orValue('') != 'executor'
          || object.metadata.?labels[?'spark-app-selector'].orValue('') == ''
  # A few refused executors end a Spark application, so these fail open.
  - name: executors.muster.sh
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 3
    reinvocationPolicy: IfNeeded
    clientConfig:
      service: {namespace: muster-system, name: muster-webhook, path: /mutate}
    namespaceSelector:
      matchLabels: {muster.sh/enabled: "true"}
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, muster-system, muster-placeholders]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    objectSelector:
      matchLabels: {spark-role: executor}
    matchConditions:
      - name: a-spark-executor
        expression: |-
          object.metadata.?labels[?'spark-role'].orValue('') == 'executor'
          && object.metadata.?labels[?'spark-app-selector'].orValue('') != ''
  # Only updates that the API server would refuse anyway come here.
  - name: reapplied-pods.muster.sh
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 3
    clientConfig:
      service: {namespace: muster-system, name: muster-webhook, path: /mutate}
    namespaceSelector:
      matchLabels: {muster.sh/enabled: "true"}
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, muster-system, muster-placeholders]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
    objectSelector:
      matchLabels: {muster.sh/rewritten: "true"}
    matchConditions:
      - name: undoes-what-muster-changed
        expression: |-
          object.spec.schedulerName != oldObject.spec.schedulerName
          || object.spec.?nodeName.orValue('') != oldObject.spec.?nodeName.orValue('')
          || has(object.spec.schedulingGroup) || has(object.spec.workloadRef)
          || (request.userInfo.username != 'system:serviceaccount:muster-system:muster-reconciler'
            && (object.spec.?tolerations != oldObject.spec.?tolerations || object.spec.?affinity != oldObject.spec.?affinity))
  - name: workloads.muster.sh
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service: {namespace: muster-system, name: muster-webhook, path: /mutate}
    namespaceSelector:
      matchLabels: {muster.sh/enabled: "true"}
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, muster-system, muster-placeholders]}
    rules:
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs, cronjobs]}
      - apiGroups: [apps]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [deployments, replicasets, statefulsets]
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [replicationcontrollers]}
    matchConditions:
      - name: not-a-deployments-replica-set
        expression: request.userInfo.username != 'system:serviceaccount:kube-system:deployment-controller'
      - name: has-a-new-template-or-marker
        expression: |-
          oldObject == null || (has(object.spec.jobTemplate)
            ? object.spec.jobTemplate != oldObject.spec.jobTemplate
            : object.spec.?template != oldObject.spec.?template)
          || ['muster.sh/time-limit', 'kueue.x-k8s.io/max-exec-time-seconds', 'kueue.x-k8s.io/priority-class',
            'muster.sh/queue', 'yunikorn.apache.org/queue', 'queue', 'scheduling.volcano.sh/queue-name',
            'volcano.sh/queue-name', 'kueue.x-k8s.io/queue-name', 'kai.scheduler/queue',
            'scheduling.volcano.sh/group-min-member', 'kai.scheduler/batch-min-member', 'muster.sh/flavor',
            'muster.sh/opportunistic', 'muster.sh/notice'].exists(key,
            object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key]
            || object.metadata.?labels[?key] != oldObject.metadata.?labels[?key])
  # Fails open, so that a user can always suspend and resume.
  - name: suspensions.muster.sh
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 3
    clientConfig:
      service: {namespace: muster-system, name: muster-webhook, path: /suspension}
    namespaceSelector:
      matchLabels: {muster.sh/enabled: "true"}
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, muster-system, muster-placeholders]}
    rules:
      - {apiGroups: [batch], apiVersions: [v1], operations: [UPDATE], resources: [jobs]}
    matchConditions:
      - name: not-muster
        expression: request.userInfo.username != 'system:serviceaccount:muster-system:muster-reconciler'
      - name: is-held-or-may-be-suspended
        expression: |-
          'muster.sh/held' in oldObject.metadata.?annotations.orValue({})
          || (object.spec.?suspend.orValue(false) && !oldObject.spec.?suspend.orValue(false))
          || ('kueue.x-k8s.io/queue-name' in object.metadata.?labels.orValue({})
            && !('muster.sh/applied-resumed' in object.metadata.?annotations.orValue({})))
  # Only hold, release, move, priority, extend and an edit of the time limit come here.
  - name: orders.muster.sh
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service: {namespace: muster-system, name: muster-webhook, path: /orders}
    namespaceSelector:
      matchLabels: {muster.sh/enabled: "true"}
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, muster-system, muster-placeholders]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [UPDATE], resources: [jobs]}
      # BEGIN ordered, written by `make manifests`
      - {apiGroups: [sparkoperator.k8s.io], apiVersions: [v1beta2], resources: [sparkapplications], operations: [UPDATE]}
      - {apiGroups: [jobset.x-k8s.io], apiVersions: [v1alpha2], resources: [jobsets], operations: [UPDATE]}
      - {apiGroups: [trainer.kubeflow.org], apiVersions: [v1alpha1], resources: [trainjobs], operations: [UPDATE]}
      - {apiGroups: [kubeflow.org], apiVersions: [v1, v2beta1], resources: [pytorchjobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs, mxjobs, mpijobs], operations: [UPDATE]}
      - {apiGroups: [ray.io], apiVersions: [v1], resources: [rayclusters, rayjobs, rayservices], operations: [UPDATE]}
      - {apiGroups: [leaderworkerset.x-k8s.io], apiVersions: [v1], resources: [leaderworkersets], operations: [UPDATE]}
      - {apiGroups: [batch.volcano.sh], apiVersions: [v1alpha1], resources: [jobs], operations: [UPDATE]}
      # END
    matchConditions:
      - name: has-new-orders-or-a-new-limit
        expression: |-
          request.userInfo.username != 'system:serviceaccount:muster-system:muster-reconciler'
          && ['muster.sh/orders', 'muster.sh/time-limit', 'kueue.x-k8s.io/max-exec-time-seconds'].exists(key,
            object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key]
            || object.metadata.?labels[?key] != oldObject.metadata.?labels[?key])
  - name: operators.muster.sh
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service: {namespace: muster-system, name: muster-webhook, path: /mutate}
    namespaceSelector:
      matchLabels: {muster.sh/enabled: "true"}
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, muster-system, muster-placeholders]}
    rules:
      # BEGIN submitted, written by `make manifests`
      - {apiGroups: [sparkoperator.k8s.io], apiVersions: [v1beta2], resources: [sparkapplications, scheduledsparkapplications], operations: [CREATE, UPDATE]}
      - {apiGroups: [jobset.x-k8s.io], apiVersions: [v1alpha2], resources: [jobsets], operations: [CREATE, UPDATE]}
      - {apiGroups: [trainer.kubeflow.org], apiVersions: [v1alpha1], resources: [trainjobs], operations: [CREATE, UPDATE]}
      - {apiGroups: [kubeflow.org], apiVersions: [v1, v2beta1], resources: [pytorchjobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs, mxjobs, mpijobs], operations: [CREATE, UPDATE]}
      - {apiGroups: [ray.io], apiVersions: [v1], resources: [rayclusters, rayjobs, rayservices], operations: [CREATE, UPDATE]}
      - {apiGroups: [leaderworkerset.x-k8s.io], apiVersions: [v1], resources: [leaderworkersets], operations: [CREATE, UPDATE]}
      - {apiGroups: [batch.volcano.sh], apiVersions: [v1alpha1], resources: [jobs], operations: [CREATE, UPDATE]}
      # END
    matchConditions:
      - name: not-muster
        expression: request.userInfo.username != 'system:serviceaccount:muster-system:muster-reconciler'
      - name: has-a-new-spec-or-marker
        expression: |-
          oldObject == null || object.?spec != oldObject.?spec || object.metadata.?labels != oldObject.metadata.?labels
          || [[object, oldObject], [oldObject, object]].exists(pair, pair[0].metadata.?annotations.orValue({}).exists(key,
            (key.startsWith('muster.sh/') || key.contains('queue'))
            && pair[0].metadata.annotations[?key] != pair[1].metadata.?annotations[?key]))
          || ('kueue.x-k8s.io/queue-name' in object.metadata.?labels.orValue({})
            && !('muster.sh/applied-resumed' in object.metadata.?annotations.orValue({}))
            && object.metadata.?managedFields.orValue([]).exists(each, each.?operation.orValue('') == 'Apply'
              && each.?manager == request.?options.?fieldManager))
  # An AppWrapper does not show its pods. It is only resumed, since it would otherwise wait for Kueue for ever.
  - name: wrappers.muster.sh
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service: {namespace: muster-system, name: muster-webhook, path: /mutate}
    namespaceSelector:
      matchLabels: {muster.sh/enabled: "true"}
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, muster-system, muster-placeholders]}
    rules:
      - {apiGroups: [workload.codeflare.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [appwrappers]}
    objectSelector:
      matchExpressions: [{key: kueue.x-k8s.io/queue-name, operator: Exists}]
    matchConditions:
      - name: has-a-new-spec
        expression: oldObject == null || object.?spec != oldObject.?spec
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: muster}
webhooks:
  - name: pods.muster.sh
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service: {namespace: muster-system, name: muster-webhook, path: /validate}
    namespaceSelector:
      matchLabels: {muster.sh/enabled: "true"}
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, muster-system, muster-placeholders]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    matchConditions:
      - name: not-a-mirror-or-daemon-pod
        expression: |-
          !request.userInfo.username.startsWith('system:node:')
          && request.userInfo.username != 'system:serviceaccount:kube-system:daemon-set-controller'
          && !(request.userInfo.username == 'system:kube-controller-manager'
            && object.metadata.?ownerReferences.orValue([]).exists(o, o.kind == 'DaemonSet'))
      - name: not-a-spark-executor
        expression: |-
          object.metadata.?labels[?'spark-role'].orValue('') != 'executor'
          || object.metadata.?labels[?'spark-app-selector'].orValue('') == ''
  # Only work with a system PriorityClass comes here, and only if its submitter lacks rights in every namespace.
  # An operator has those rights, and passes on what a tenant wrote.
  - name: system-priority.muster.sh
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service: {namespace: muster-system, name: muster-webhook, path: /system-priority}
    namespaceSelector:
      matchLabels: {muster.sh/enabled: "true"}
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, muster-system, muster-placeholders]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [replicationcontrollers]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs, cronjobs]}
      - apiGroups: [apps]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [deployments, replicasets, statefulsets]
    matchConditions:
      - name: a-tenant-names-a-system-class
        expression: |-
          [object.spec.?priorityClassName, object.spec.?template.?spec.?priorityClassName,
            object.spec.?jobTemplate.?spec.?template.?spec.?priorityClassName].exists(name,
            name.orValue('').startsWith('system-'))
          && (oldObject == null || object.spec.?template != oldObject.spec.?template
            || object.spec.?jobTemplate != oldObject.spec.?jobTemplate)
          && !request.userInfo.username.startsWith('system:node:')
          && (!authorizer.group(request.resource.group).resource(request.resource.resource).check('create').allowed()
            || (has(object.metadata.ownerReferences) && request.userInfo.username.startsWith('system:serviceaccount:')
              && !request.userInfo.username.startsWith('system:serviceaccount:kube-system:')))
  # While muster is up, it judges every resize.
  - name: growth.muster.sh
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    timeoutSeconds: 3
    clientConfig:
      service: {namespace: muster-system, name: muster-webhook, path: /growth}
    namespaceSelector:
      matchLabels: {muster.sh/enabled: "true"}
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, muster-system, muster-placeholders]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/resize]}
    matchConditions:
      - name: muster-admitted-it
        expression: "'muster.sh/assigned-queue' in object.metadata.?annotations.orValue({})"
  # While it is down, this refuses growth under a max. muster adds a condition that says where one applies.
  - name: limited-growth.muster.sh
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service: {namespace: muster-system, name: muster-webhook, path: /growth}
    namespaceSelector:
      matchLabels: {muster.sh/enabled: "true"}
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, muster-system, muster-placeholders]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/resize]}
    matchConditions:
      - name: muster-admitted-it
        expression: "'muster.sh/assigned-queue' in object.metadata.?annotations.orValue({})"
      - name: a-request-grows
        expression: |-
          (object.spec.containers + object.spec.?initContainers.orValue([]) + [object.spec]).exists(new,
            (oldObject.spec.containers + oldObject.spec.?initContainers.orValue([]) + [oldObject.spec]).exists(old,
              old.?name == new.?name && new.?resources.?requests.orValue({}).exists(resource,
                quantity(string(new.resources.requests[resource]))
                  .isGreaterThan(quantity(string(old.?resources.?requests[?resource].orValue('0')))))))
  # It only warns, of an edit whose marker has no effect.
  - name: markers.muster.sh
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 3
    clientConfig:
      service: {namespace: muster-system, name: muster-webhook, path: /markers}
    namespaceSelector:
      matchLabels: {muster.sh/enabled: "true"}
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, muster-system, muster-placeholders]}
    rules:
      - {apiGroups: [batch], apiVersions: [v1], operations: [UPDATE], resources: [jobs, cronjobs]}
      - {apiGroups: [apps], apiVersions: [v1], operations: [UPDATE], resources: [deployments, statefulsets]}
    matchConditions:
      - name: a-user-changes-markers
        expression: |-
          !request.userInfo.username.startsWith('system:serviceaccount:kube-system:')
          && request.userInfo.username != 'system:serviceaccount:muster-system:muster-reconciler'
          && (object.metadata.?labels != oldObject.metadata.?labels
            || object.metadata.?annotations != oldObject.metadata.?annotations
            || object.spec.?template != oldObject.spec.?template || object.spec.?jobTemplate != oldObject.spec.?jobTemplate)
  # It lets everything through, and says what would be refused.
  - name: observed.muster.sh
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    timeoutSeconds: 1
    clientConfig:
      service: {namespace: muster-system, name: muster-webhook, path: /observe}
    namespaceSelector:
      matchLabels: {muster.sh/enabled: observe}
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, muster-system, muster-placeholders]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods, replicationcontrollers]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE], resources: [jobs, cronjobs]}
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE], resources: [deployments, statefulsets]}
  # Fails open, so that the file can be applied while muster is down. An invalid one is never put in force.
  - name: queues.muster.sh
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 30
    clientConfig:
      service: {namespace: muster-system, name: muster-webhook, path: /validate}
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: muster-system}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps]}
    matchConditions:
      - {name: the-queue-file, expression: object.metadata.name == 'muster-queues'}
