"""Prometheus metrics. None is labelled by gang or pod, so their number does not grow with the work."""

from prometheus_client import Counter, Gauge, Histogram

_WAITS = (0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 900, 3600, 14400)

WEBHOOK_SECONDS = Histogram(
    "muster_webhook_duration_seconds",
    "Time taken to answer an admission review.",
    ["route", "allowed"],
    buckets=(0.0005, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5),
)
CERTIFICATE_EXPIRY = Gauge("muster_certificate_expiry_timestamp_seconds", "When the serving certificate expires.", ["secret"])
CERTIFICATE_REPAIRS = Counter("muster_certificate_repairs", "Secrets and CA bundles that had to be put right.", ["what"])
QUEUE_FILE_VALID = Gauge("muster_queue_file_valid", "0 while the last good queue file stands in for an invalid one.")
LEADER = Gauge("muster_leader", "1 in the reconciler that decides.")
RESTARTS = Counter("muster_reconciler_restarts", "Times that the reconciler rebuilt its state after an error.")
DRIFT = Counter("muster_audit_drift", "Differences between the ledger and the cluster that the audit corrected.")
DECISION_SECONDS = Histogram("muster_decision_duration_seconds", "Time taken by a decision.", buckets=(0.001, 0.01, 0.1, 1, 10))
WAIT_SECONDS = Histogram("muster_pod_wait_seconds", "From a pod's creation until its gate is lifted.", buckets=_WAITS)
ADMISSION_SECONDS = Histogram(
    "muster_gang_admission_seconds", "From a gang's first placeholder until it starts.", buckets=_WAITS
)
SEATS_LOST = Counter("muster_seats_lost", "Members and placeholders that a gang lost.")
PREEMPTIONS = Counter("muster_preemptions", "Plans to preempt that were carried out.")
EVICTIONS = Counter("muster_evicted_pods", "Pods that were evicted, for any cause.")
