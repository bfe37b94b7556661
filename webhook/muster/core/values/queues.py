"""The queue tree as the administrator configured it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from muster.core.values.bookings import Booking
from muster.core.values.dates import Period
from muster.core.values.flavors import Flavor
from muster.core.values.resources import NOTHING, Resources

ROOT = "root"
EVERYONE = "*"
_NOT_INHERITED = {"inherited": False}


@dataclass(frozen=True, slots=True)
class Properties:
    """A queue's properties. Children inherit all but those that place the queue among its siblings."""

    fair: bool = False
    sort_by_priority: bool = True
    priority_fence: bool = field(default=False, metadata=_NOT_INHERITED)
    priority_offset: int = field(default=0, metadata=_NOT_INHERITED)
    priority_class: str = ""
    preemption_fence: bool = field(default=False, metadata=_NOT_INHERITED)
    shielded: bool = False
    preemption_delay: float = 30
    preempt_within: bool = False
    quota_preemption_delay: float = 0
    starvation_delay: float = 600
    weight: float | None = field(default=None, metadata=_NOT_INHERITED)
    by_nomination: bool = False
    default_time_limit: float | None = None
    max_time_limit: float | None = None
    min_runtime: float = 0
    submit_namespaces: tuple[str, ...] = ()  # Patterns of namespaces. If there are any, they replace the ACLs.
    paused: bool = False
    half_life: float = 0
    by_arrival: bool = False  # Reservations go to the oldest work, however long it is expected to run.
    opportunistic: bool = False
    reclaims_any: bool = False
    preemption_notice: float = 120  # The longest notice that its work gets before a preemption.

    def inherited(self) -> "Properties":
        """Returns the properties that a child of the queue starts from."""
        return replace(self, **_RESET_IN_CHILDREN)

    def serves(self, namespace: str) -> bool:
        return any(fnmatchcase(namespace, pattern) for pattern in self.submit_namespaces)

    def seen_from_parent(self, priority: int) -> int:
        return self.priority_offset + (0 if self.priority_fence else priority)


_RESET_IN_CHILDREN: dict[str, Any] = {f.name: f.default for f in fields(Properties) if f.metadata == _NOT_INHERITED}


@dataclass(frozen=True, slots=True)
class Acl:
    users: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()
    also: "Acl | None" = None  # A further ACL that grants too. Merging it in would copy a long list.

    def grants(self, user: str, groups: tuple[str, ...]) -> bool:
        if self.users.isdisjoint((EVERYONE, user)) and self.groups.isdisjoint((EVERYONE, *groups)):
            return self.also is not None and self.also.grants(user, groups)
        return True


@dataclass(frozen=True, slots=True)
class Limit:
    max: Resources = NOTHING
    max_applications: int = 0


@dataclass(frozen=True, slots=True)
class Budget:
    """How many hours of one resource a queue's subtree may use in each period."""

    resource: str
    hours: float  # Of one CPU, one GiB, or one unit of any other resource.
    per: Period = Period.MONTH
    waits: bool = False  # Once it is spent, new work waits for the next period. Otherwise it is opportunistic.


@dataclass(frozen=True, slots=True)
class QueueSpec:
    path: str
    is_parent: bool = False
    max: Resources = NOTHING
    guaranteed: Resources = NOTHING
    max_applications: int = 0
    properties: Properties = Properties()
    acl: Acl = Acl()
    user_limits: Mapping[str, Limit] = field(default_factory=dict)
    group_limits: Mapping[str, Limit] = field(default_factory=dict)  # In the order of the file.
    template: "QueueSpec | None" = None  # For the leaves that rules create below it.
    admins: Acl = Acl()  # Administrators, who are in `acl` too.
    budgets: tuple[Budget, ...] = ()


@dataclass(frozen=True, slots=True)
class Filter:
    deny: bool = False
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Rule:
    name: str
    value: str = ""
    create: bool = False
    parent: "Rule | None" = None
    filter: Filter = Filter()


@dataclass(frozen=True, slots=True)
class Tree:
    queues: Mapping[str, QueueSpec]  # By path, parents first.
    rules: tuple[Rule, ...] = (Rule("provided"),)
    preemption: bool = True
    quota_preemption: bool = False
    flavors: tuple[Flavor, ...] = ()
    topology: tuple[str, ...] = ()  # The node labels of its levels, narrowest first.
    bookings: tuple[Booking, ...] = ()

    def nearest(self, path: str) -> QueueSpec:
        """Returns the queue itself if the file names it, or else its closest ancestor that the file names."""
        return next(self.queues[step] for step in lineage(path) if step in self.queues)

    def spec(self, path: str, *, is_parent: bool = False) -> QueueSpec:
        """Returns the configured queue, or what a rule would create at that path."""
        base = self.nearest(path)
        if base.path == path:
            return base
        if base.template and not is_parent:
            return replace(base.template, path=path)
        return QueueSpec(path, is_parent, properties=base.properties.inherited())


def parent_of(path: str) -> str:
    return path.rpartition(".")[0]


@lru_cache(maxsize=8192)
def lineage(path: str) -> tuple[str, ...]:
    """Returns the path and its ancestors, up to the root."""
    paths = []
    while path:
        paths.append(path)
        path = parent_of(path)
    return tuple(paths)


QUEUE_PER_NAMESPACE = Tree(
    {ROOT: QueueSpec(ROOT, is_parent=True, acl=Acl(users=frozenset(EVERYONE)))},
    rules=(Rule("tag", "namespace", create=True),),
)
