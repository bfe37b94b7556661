# A Prometheus rule file. For the Prometheus operator, make it the spec of a PrometheusRule.
groups:
  - name: muster
    rules:
      - alert: MusterHasNoLeader
        expr: (max(muster_leader) or vector(0)) < 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No reconciler leads, so gated pods stay gated. Run `muster doctor`.
      - alert: MusterWebhookDown
        expr: absent(muster_certificate_expiry_timestamp_seconds)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No webhook serves, so new pods in opted-in namespaces are refused. Run `muster doctor`.
      - alert: MusterWebhookSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(muster_webhook_duration_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Creating a pod is slow. Give the webhook more replicas or more CPU.
      - alert: MusterCertificateExpiring
        expr: min(muster_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The serving certificate expires within a week. See the webhook's log, or its issuer.
      - alert: MusterCertificateRepaired
        expr: sum by (what) (increase(muster_certificate_repairs_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: muster had to repair its certificate's {{ $labels.what }}. Find what changed or deleted it.
      - alert: MusterQueueFileInvalid
        expr: min(muster_queue_file_valid) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The queue file is invalid, and the last good one is in force. Run `muster check` on it.
      - alert: MusterStateRebuilt
        expr: sum(increase(muster_reconciler_restarts_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: The reconciler rebuilt its state after an error or a failed audit. Its log has the cause.
      - alert: MusterWritesRefused
        expr: sum(increase(muster_refused_writes_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A policy or webhook keeps refusing muster's writes. The WriteRefused Events quote the refusal.
      - alert: MusterObjectsSetAside
        expr: max by (resource) (muster_set_aside_objects) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: muster cannot read or plan some {{ $labels.resource }}. The SetAside Events and its log have the cause.
      - alert: MusterSeatsLost
        expr: sum(increase(muster_seats_lost_total[15m])) > 20
        labels: {severity: warning}
        annotations:
          summary: Gangs keep losing seats. Look for failing nodes, and for unmanaged pods of high priority.
      - alert: MusterQueueStalled
        expr: muster_queue_waiting > 0 and muster_queue_applications == 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Work has waited in {{ $labels.queue }} for an hour while none ran. Run `muster explain` on it.
