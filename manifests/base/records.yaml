apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gangs.muster.sh
spec:
  group: muster.sh
  scope: Namespaced
  names: {kind: Gang, plural: gangs, singular: gang, categories: [muster]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Queue, type: string, jsonPath: .spec.queue}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Min, type: integer, jsonPath: .status.minimum}
        - {name: Held, type: integer, jsonPath: .status.held}
        - {name: Running, type: integer, jsonPath: .status.running}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        # As a date, a time in the future would be printed as <invalid>.
        - {name: Expected, type: string, jsonPath: .status.expectedStart}
        - {name: Job, type: string, jsonPath: .spec.job, priority: 1}
        - {name: User, type: string, jsonPath: .spec.user, priority: 1}
        - {name: Priority, type: integer, jsonPath: .spec.priority, priority: 1}
        - {name: Reason, type: string, jsonPath: .status.message}
      schema:
        openAPIV3Schema:
          description: A set of pods that starts as a unit. Only muster writes it.
          type: object
          properties:
            spec:
              type: object
              properties:
                name: {type: string, description: The name that its pods use.}
                job: {type: string, description: "What its user submitted, as KIND/NAME."}
                queue: {type: string}
                user: {type: string}
                priority: {type: integer}
                timeoutSeconds: {type: number}
                onTimeout: {type: string, enum: [Requeue, Fail, Disband]}
                topology: {type: string, description: The node label whose value all members share.}
                elastic: {type: boolean, description: Whether it can go on with fewer members.}
            status:
              type: object
              properties:
                phase: {type: string, enum: [Queued, Preempting, Reserving, Running, Finished]}
                message: {type: string, description: Why it waits.}
                cause:
                  description: The same, for programs.
                  type: object
                  properties:
                    code: {type: string}
                    queue: {type: string}
                    resources: {type: array, items: {type: string}}
                flavors: {type: array, items: {type: string}, description: Those that it holds room on.}
                minimum: {type: integer}
                held: {type: integer, description: Seats that are held for members yet to start.}
                running: {type: integer, description: Members that have started on a node that answers.}
                waiting: {type: integer, description: Members that are gated.}
                deadline: {type: string, format: date-time}
                repairDeadline: {type: string, format: date-time}
                repairCreditSeconds: {type: number, description: "Time without a leader, which repairDeadline will move by."}
                expectedStart: {type: string, format: date-time, description: Absent while it is unknown.}
                expectedFrom: {type: string, description: "What that rests on: Limits or History."}
                started: {type: string, format: date-time}
                timeLimitSeconds: {type: number, description: It is stopped this long after it started.}
                opportunistic: {type: boolean, description: Whether it runs on idle room and yields to all other work.}
                ranBeforeSeconds: {type: number, description: "Its earlier runs, where its limit adds up across them."}
                breaks: {type: integer, description: How often it has lately been evicted for being broken.}
                pausedUntil: {type: string, format: date-time, description: It does not queue again before then.}
                evicting: {type: string, description: "Why it is being evicted as a whole, if it is."}
                preempted: {type: boolean, description: Whether that is to make room for other work.}
                groups:
                  type: array
                  items:
                    type: object
                    properties:
                      name: {type: string}
                      minimum: {type: integer}
                      running: {type: integer}
                      open: {type: integer}
                      lost: {type: integer}
                      failed: {type: integer}
                promises:
                  description: Room that victims are leaving for it.
                  type: array
                  items:
                    type: object
                    properties:
                      pod: {type: string}
                      nodes: {type: array, items: {type: string}}
                      packedNodes: {type: string, description: "In place of a long list of nodes: its JSON, by zlib."}
                      victims: {type: array, items: {type: string}}
                      whole: {type: array, items: {type: string}}
                      deadline: {type: string, format: date-time}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queueusages.muster.sh
  annotations:
    helm.sh/resource-policy: keep # Its objects hold the past usage that fair share goes by.
spec:
  group: muster.sh
  scope: Cluster
  names: {kind: QueueUsage, plural: queueusages, singular: queueusage, categories: [muster]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: CPU, type: string, jsonPath: .status.used.cpu}
        - {name: Max-CPU, type: string, jsonPath: .spec.max.cpu}
        - {name: Memory, type: string, jsonPath: .status.used.memory}
        - {name: Max-Memory, type: string, jsonPath: .spec.max.memory}
        - {name: Apps, type: integer, jsonPath: .status.applications}
        - {name: Waiting, type: integer, jsonPath: .status.waiting}
      schema:
        openAPIV3Schema:
          description: The limits and the usage of one queue. Only muster writes it.
          type: object
          properties:
            spec:
              type: object
              properties:
                path: {type: string}
                # Atomic, or server-side apply would turn a map that becomes empty into null.
                max: {type: object, additionalProperties: {type: string}, x-kubernetes-map-type: atomic}
                guaranteed: {type: object, additionalProperties: {type: string}, x-kubernetes-map-type: atomic}
                maxApplications: {type: integer}
                configured: {type: boolean, description: Whether the queue file names it.}
                drainsUnder: {type: string, description: "The limits under which it drains if it is removed, as JSON."}
            status:
              type: object
              properties:
                used: {type: object, additionalProperties: {type: string}, x-kubernetes-map-type: atomic}
                applications: {type: integer}
                waiting: {type: integer, description: Gangs and single pods that stand in line.}
                draining: {type: boolean}
                paused: {type: boolean}
                observed:
                  description: In use in namespaces that muster only observes. It counts against no limit.
                  type: object
                  additionalProperties: {type: string}
                  x-kubernetes-map-type: atomic
                capacity:
                  description: Of all nodes, in the root's record.
                  type: object
                  additionalProperties: {type: string}
                  x-kubernetes-map-type: atomic
                pastUsage: {type: string, description: "For fairshare.half-life, as JSON."}
                runningAtPause:
                  description: In a paused leaf, how many pods each controller may keep running, by its UID.
                  type: object
                  additionalProperties: {type: integer}
                  x-kubernetes-map-type: atomic
                overMaxSince: {type: string, format: date-time}
                opportunistic:
                  description: The part of `used` that opportunistic work has.
                  type: object
                  additionalProperties: {type: string}
                  x-kubernetes-map-type: atomic
                budgets:
                  description: Each as it stood at one moment. `muster queues` counts on from there.
                  type: array
                  items:
                    type: object
                    properties:
                      resource: {type: string}
                      hours: {type: number}
                      per: {type: string, enum: [month, week]}
                      whenSpent: {type: string, enum: [opportunistic, wait]}
                      at: {type: string, format: date-time}
                      spentHours: {type: number, description: From the start of the period until `at`.}
                      using: {type: number, description: "In use since `at`, in millicores, bytes or units."}
                bookings:
                  description: In the root's record, the current or next occurrence of each booking, soonest first.
                  type: array
                  items:
                    type: object
                    properties:
                      name: {type: string}
                      start: {type: string, format: date-time}
                      end: {type: string, format: date-time}
                      queue: {type: string, description: Absent for maintenance.}
                      wanted: {type: integer, format: int64, description: Absent if it takes all nodes that match.}
                      count: {type: integer, description: How many nodes it has.}
                      picked: {type: array, items: {type: string}, description: "Their names, if muster picked them."}
                reservations:
                  description: Its waiting work for which room is kept.
                  type: array
                  items:
                    type: object
                    properties:
                      namespace: {type: string}
                      gang: {type: string}
                      pod: {type: string}
                      number: {type: integer, format: int64}
                      barred: {type: array, items: {type: string}, description: Users whose estimates have delayed it.}
                      inherited: {type: array, items: {type: string}, description: Users who delayed those before it.}
                      flavors: {type: array, items: {type: string}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: usagereports.muster.sh
  annotations:
    helm.sh/resource-policy: keep # Its objects are the usage history.
spec:
  group: muster.sh
  scope: Namespaced
  names: {kind: UsageReport, plural: usagereports, singular: usagereport}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: >-
            What `muster usage` reads. Those in muster-system are the cluster's, and each other namespace has a copy of
            its own part. Only muster writes them.
          type: object
          properties:
            status:
              type: object
              properties:
                days: {type: object, additionalProperties: {type: string}, description: "JSON, by day in UTC. A month's sum is under its last day."}
                queues: {type: string, description: "The records of the namespace's queues, as JSON."}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: jobhistories.muster.sh
  annotations:
    helm.sh/resource-policy: keep # Its objects are the history of jobs.
spec:
  group: muster.sh
  scope: Namespaced
  names: {kind: JobHistory, plural: jobhistories, singular: jobhistory}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: Up to 100 of the namespace's jobs, which `muster jobs` reads. Only muster writes it.
          type: object
          properties:
            status:
              type: object
              properties:
                jobs:
                  type: array
                  description: Times are in seconds since the epoch.
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
