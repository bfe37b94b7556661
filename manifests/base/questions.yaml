# Commands ask the leader by the dry run of a Question, and muster's webhook patches the answer into it.
# muster adds that webhook, questions.muster.sh, to its configuration itself, because the path holds a random key.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: questions.muster.sh
spec:
  group: muster.sh
  scope: Namespaced
  names: {kind: Question, plural: questions, singular: question}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: A question to muster's leader, such as why a job waits. It is never stored.
          type: object
          properties:
            question: {type: string}
            answer: {type: string}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: muster-questions}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [muster.sh], apiVersions: ["*"], operations: [CREATE], resources: [questions]}
  validations:
    - message: a Question is never stored; create it with dryRun=All
      reason: Forbidden
      expression: request.?dryRun.orValue(false)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: muster-questions}
spec: {policyName: muster-questions, validationActions: [Deny]}
