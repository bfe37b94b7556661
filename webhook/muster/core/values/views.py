"""What the core answers when it is asked about its state."""

from collections.abc import Mapping
from typing import NamedTuple

from muster.core.values.constraints import Node
from muster.core.values.model import DisruptionBudget, Job, Key, Namespace, Placeholder, Pod
from muster.core.values.records import GangRecord, QueueRecord
from muster.core.values.resources import Amounts
from muster.core.values.timing import HistoryRecord


class Audit(NamedTuple):
    miscounted: list[str]
    bound: dict[str, str]  # The node of each pod that is charged to one, by UID.
    nodes: set[str]


class Contents(NamedTuple):
    """All that another core needs in order to make the same decisions."""

    time: float
    nodes: list[Node]
    namespaces: dict[str, Namespace]
    budgets: dict[str, dict[str, DisruptionBudget]]
    jobs: list[Job]
    pods: list[Pod]
    placeholders: list[Placeholder]
    records: list[tuple[Key, GangRecord]]
    history: HistoryRecord
    workloads: dict[str, int]
    hardware_labels: tuple[str, ...] = ()  # The node labels that flavors, bookings and topology levels use.
    queues: tuple[QueueRecord, ...] = ()  # They have the reservations and the past usage.
    resource_quotas: Mapping[str, Mapping[str, Amounts]] = {}  # What each has left, by namespace and name.
