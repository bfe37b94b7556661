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
    "used": "in use",
    "opportunistic": "in use by opportunistic work",
    "guaranteed": "guaranteed",
    "max": "allowed at most",
}

WEBHOOK_SECONDS = Histogram(
    "muster_webhook_duration_seconds",
    "Time taken to answer an admission review.",
    ["route", "allowed"],
    buckets=(0.0005, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5),
)
QUESTIONS = Counter("muster_questions", "Questions for the leader, by what the webhook did with them.", ["outcome"])
CERTIFICATE_EXPIRY = Gauge(
    "muster_certificate_expiry_timestamp_seconds", "When the serving certificate expires.", ["secret"]
)
CERTIFICATE_REPAIRS = Counter(
    "muster_certificate_repairs", "Secrets and CA bundles that had to be put right.", ["what"]
)
QUEUE_FILE_VALID = Gauge("muster_queue_file_valid", "0 while the last good queue file stands in for an invalid one.")
LEADER = Gauge("muster_leader", "1 in the reconciler that decides.")
RESTARTS = Counter("muster_reconciler_restarts", "Times that the reconciler rebuilt its state after an error.")
AUDITS = Counter("muster_audits", "Audits that were completed.")
DRIFT = Counter("muster_audit_drift", "Differences between the ledger and the cluster that the audit corrected.")
DECISION_SECONDS = Histogram(
    "muster_decision_duration_seconds", "Time taken by a decision.", buckets=(0.001, 0.01, 0.1, 1, 10)
)
WAIT_SECONDS = Histogram("muster_pod_wait_seconds", "From a pod's creation until its gate is lifted.", buckets=_WAITS)
ADMISSION_SECONDS = Histogram(
    "muster_gang_admission_seconds", "From a gang's first placeholder until it starts.", buckets=_WAITS
)
SEATS_LOST = Counter("muster_seats_lost", "Members and placeholders that a gang lost.")
REFUSALS = Counter("muster_refused_writes", "Actions of which the API server refused a write.", ["action"])
SET_ASIDE = Gauge("muster_set_aside_objects", "Objects that could not be read or planned.", ["resource"])
EVENTS_DROPPED = Counter("muster_dropped_events", "Events that were never written, because too many were waiting.")
PREEMPTIONS = Counter("muster_preemptions", "Plans to preempt that were carried out.")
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
            text = f"Resources {meaning}, in cores for cpu and else in the resource's own unit."
            family = GaugeMetricFamily(f"muster_queue_{field}", text, labels=["queue", "resource"])
            for record in records:
                for name, amount in getattr(record, field).items():
                    family.add_metric(
                        [record.path, name], amount / 1000 if unflavored(name) == "cpu" else round(amount, 4)
                    )
            yield family
        for field, text in (("waiting", "Gangs and single pods in line."), ("applications", "Applications with room.")):
            family = GaugeMetricFamily(f"muster_queue_{field}", text, labels=["queue"])
            for record in records:
                family.add_metric([record.path], getattr(record, field))
            yield family
        yield from _budget_metrics(records, time.time())
        yield from _booking_metrics([each for record in records for each in record.bookings], time.time())


def _budget_metrics(records: list[QueueRecord], now: float) -> list[GaugeMetricFamily]:
    family = partial(GaugeMetricFamily, labels=["queue", "resource", "per"])
    hours = family("muster_budget_hours", "Hours that a budget allows in each period.")
    spent = family("muster_budget_spent_hours", "Hours that have been spent in the current period.")
    for record in records:
        for each in record.budgets:
            labels = [record.path, each.budget.resource, each.budget.per.value]
            hours.add_metric(labels, each.budget.hours)
            spent.add_metric(labels, each.spent_by(now))
    return [hours, spent]


def _booking_metrics(bookings: list[BookingRecord], now: float) -> list[GaugeMetricFamily]:
    family = partial(GaugeMetricFamily, labels=["booking", "queue"])
    start = family("muster_booking_start_timestamp_seconds", "When its current or next occurrence starts.")
    is_open = family("muster_booking_open", "1 between its start and its end.")
    wanted = family("muster_booking_nodes_wanted", "Nodes that it asks for, or else all that match.")
    had = family("muster_booking_nodes", "Nodes that it has.")
    for each in bookings:
        labels = [each.name, each.queue]
        start.add_metric(labels, each.start)
        is_open.add_metric(labels, each.start <= now < each.end)
        wanted.add_metric(labels, each.count if each.wanted is None else each.wanted)
        had.add_metric(labels, each.count)
    return [start, is_open, wanted, had]


QUEUES = _Queues()
REGISTRY.register(QUEUES)
