"""Prometheus metrics. None is labelled by gang or pod, so their number does not grow with the work."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from prometheus_client import REGISTRY, Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from muster.core.values.bookings import BookingRecord
from muster.core.values.records import QueueRecord
from muster.core.values.resources import unflavored

_WAITS = (0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 900, 3600, 14400)
_AMOUNTS = {
    "used": "uses",
    "opportunistic": "uses for opportunistic work",
    "guaranteed": "is guaranteed",
    "max": "may use at most",
}
_COUNTS = {
    "waiting": "Gangs and single pods that wait in the queue.",
    "applications": "Applications that run or hold seats in the queue.",
}

WEBHOOK_SECONDS = Histogram(
    "muster_webhook_duration_seconds",
    "Time that the webhook took to answer an admission review.",
    ["route", "allowed"],
    buckets=(0.0005, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5),
)
QUESTIONS = Counter(
    "muster_questions",
    "Questions for the leader, as from `muster explain`. The outcome is passed_on, no_leader or too_many.",
    ["outcome"],
)
CERTIFICATE_EXPIRY = Gauge(
    "muster_certificate_expiry_timestamp_seconds", "When the serving certificate expires.", ["secret"]
)
CERTIFICATE_REPAIRS = Counter(
    "muster_certificate_repairs",
    "Repairs of the certificate's Secret (what=secret) or of a CA bundle (what=bundle).",
    ["what"],
)
QUEUE_FILE_VALID = Gauge(
    "muster_queue_file_valid", "1 if the queue file is valid. At 0, the last valid one stays in force."
)
LEADER = Gauge("muster_leader", "1 in the reconciler that leads, and 0 in a standby.")
RESTARTS = Counter("muster_reconciler_restarts", "Times that the reconciler rebuilt its state after an error.")
AUDITS = Counter("muster_audits", "Audits, in which the leader compares its own accounts with the cluster.")
DRIFT = Counter("muster_audit_drift", "Differences from the cluster that audits found and corrected.")
DECISION_SECONDS = Histogram(
    "muster_decision_duration_seconds",
    "Time that the reconciler took for one decision.",
    buckets=(0.001, 0.01, 0.1, 1, 10),
)
WAIT_SECONDS = Histogram(
    "muster_pod_wait_seconds", "Time from a pod's creation until muster lets it start.", buckets=_WAITS
)
ADMISSION_SECONDS = Histogram(
    "muster_gang_admission_seconds", "Time from a gang's first placeholder until the gang starts.", buckets=_WAITS
)
SEATS_LOST = Counter("muster_seats_lost", "Members and placeholders that a gang lost.")
REFUSALS = Counter(
    "muster_refused_writes", "Writes that the API server refused, by what muster was trying to do.", ["action"]
)
SET_ASIDE = Gauge(
    "muster_set_aside_objects", "Objects that muster cannot read or plan at present, and will try again.", ["resource"]
)
EVENTS_DROPPED = Counter("muster_dropped_events", "Events that were never written, because too many were waiting.")
PREEMPTIONS = Counter("muster_preemptions", "Preemptions. Each counts once, however many pods it evicted.")
EVICTIONS = Counter("muster_evicted_pods", "Pods that were evicted, for any cause.")
EXPIRED_PODS = Counter("muster_expired_pods", "Pods that were stopped at their time limit.")


class _Queues(Collector):
    """Shows the leader's queue records. Other replicas show none, so a sum over replicas counts nothing twice."""

    def __init__(self) -> None:
        self._source: Mapping[str, QueueRecord] = {}

    @contextmanager
    def reading(self, source: Mapping[str, QueueRecord]) -> Iterator[None]:
        """Within the block, each scrape shows the records that `source` has at that moment."""
        self._source = source
        try:
            yield
        finally:
            self._source = {}

    def collect(self) -> Iterator[GaugeMetricFamily]:
        records = list(self._source.values())
        for field, meaning in _AMOUNTS.items():
            text = f"Resources that the queue {meaning}. CPU is in cores, and memory in bytes."
            family = GaugeMetricFamily(f"muster_queue_{field}", text, labels=["queue", "resource"])
            for record in records:
                for name, amount in getattr(record, field).items():
                    family.add_metric(
                        [record.path, name], amount / 1000 if unflavored(name) == "cpu" else round(amount, 4)
                    )
            yield family
        for field, text in _COUNTS.items():
            family = GaugeMetricFamily(f"muster_queue_{field}", text, labels=["queue"])
            for record in records:
                family.add_metric([record.path], getattr(record, field))
            yield family
        yield from _budget_metrics(records, time.time())
        yield from _booking_metrics([each for record in records for each in record.bookings], time.time())


def _budget_metrics(records: list[QueueRecord], now: float) -> list[GaugeMetricFamily]:
    family = partial(GaugeMetricFamily, labels=["queue", "resource", "per"])
    hours = family("muster_budget_hours", "Hours that a budget allows in each period.")
    spent = family("muster_budget_spent_hours", "Hours of the budget that have been spent in the current period.")
    for record in records:
        for each in record.budgets:
            labels = [record.path, each.budget.resource, each.budget.per.value]
            hours.add_metric(labels, each.budget.hours)
            spent.add_metric(labels, each.spent_by(now))
    return [hours, spent]


def _booking_metrics(bookings: list[BookingRecord], now: float) -> list[GaugeMetricFamily]:
    family = partial(GaugeMetricFamily, labels=["booking", "queue"])
    start = family("muster_booking_start_timestamp_seconds", "When the booking starts, or last started if it is open.")
    is_open = family("muster_booking_open", "1 while the booking is open, and otherwise 0.")
    wanted = family("muster_booking_nodes_wanted", "Nodes that the booking asks for, or else all that match it.")
    had = family("muster_booking_nodes", "Nodes that the booking has.")
    for each in bookings:
        labels = [each.name, each.queue]
        start.add_metric(labels, each.start)
        is_open.add_metric(labels, each.start <= now < each.end)
        wanted.add_metric(labels, each.count if each.wanted is None else each.wanted)
        had.add_metric(labels, each.count)
    return [start, is_open, wanted, had]


QUEUES = _Queues()
REGISTRY.register(QUEUES)
