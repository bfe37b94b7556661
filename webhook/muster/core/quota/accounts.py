"""The live queue tree: what each queue, user and group uses against its limits."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from muster.core.values.indexes import count
from muster.core.values.model import Namespace, Owner
from muster.core.values.queues import EVERYONE, Acl, Limit, QueueSpec, Tree, parent_of
from muster.core.values.reasons import OverMax, TooManyApplications
from muster.core.values.resources import Amount, Amounts, Resources, Tally, add, tally


@dataclass(eq=False, slots=True)
class Account:
    path: str
    holder: str
    max: Resources
    max_applications: int
    used: Tally = field(default_factory=tally)
    applications: Counter[str] = field(default_factory=Counter)  # Claims by application.
    lasting: Tally = field(default_factory=tally)  # What services with no time limit use.
    opportunistic: dict[str, Amount] = field(default_factory=dict)  # The part of `used` that opportunistic work has.

    @property
    def regular(self) -> Tally:
        """What counts towards guarantees and fair shares, which is all but opportunistic work. Do not change it."""
        if not self.opportunistic:
            return self.used
        regular = self.used.copy()
        add(regular, self.opportunistic, -1)
        return regular

    def over_quota(self, request: Amounts, app: str) -> OverMax | TooManyApplications | None:
        for name, limit in self.max.items():
            if name in request and self.used[name] + request[name] > limit:
                return OverMax(self.path, name, request[name], limit, self.holder)
        if 0 < self.max_applications <= len(self.applications) and app not in self.applications:
            return TooManyApplications(self.path, self.max_applications, self.holder)
        return None


class Queue(Account):
    __slots__ = ("children", "guaranteed", "limited", "limits", "parent", "properties", "spec")

    def __init__(self, spec: QueueSpec, parent: "Queue | None") -> None:
        super().__init__(spec.path, "", spec.max, spec.max_applications)
        self.spec = spec
        self.limits = replace(spec, acl=Acl(), admins=Acl())  # What still applies if the queue leaves the file.
        self.properties = spec.properties
        self.guaranteed = spec.guaranteed
        self.parent = parent
        self.children: dict[str, Queue] = {}
        self.limited: dict[str, Account] = {}

    def lineage(self) -> Iterator["Queue"]:
        queue: Queue | None = self
        while queue:
            yield queue
            queue = queue.parent

    @property
    def fence(self) -> "Queue":
        """The queue outside of which this one's work preempts nothing."""
        return next(queue for queue in self.lineage() if queue.properties.preemption_fence or not queue.parent)

    def account_of(self, holder: str, limit: Limit) -> Account:
        return self.limited.setdefault(holder, Account(self.path, holder, limit.max, limit.max_applications))


class Accounts:
    """The accounts of one version of the tree. A queue that the file does not name is created on first use."""

    def __init__(self, tree: Tree, draining: Mapping[str, QueueSpec], namespaces: Mapping[str, Namespace]) -> None:
        self.tree = tree
        self.draining = dict(draining)
        self.queues: dict[str, Queue] = {}
        self._namespaces = namespaces
        self._by_owner: dict[Owner, tuple[Account, ...]] = {}
        self._owners_in: dict[str, list[Owner]] = {}  # By leaf.
        self._owners_from: dict[str, int] = {}  # How many owners each namespace has.
        for path in tree.queues:
            self.queue(path)

    def queue(self, path: str, *, is_parent: bool = False) -> Queue:
        if queue := self.queues.get(path):
            return queue
        parent = self.queue(parent_of(path), is_parent=True) if "." in path else None
        spec = self.draining.get(path) or self.tree.spec(path, is_parent=is_parent)
        queue = self.queues[path] = Queue(spec, parent)
        if parent:
            parent.children[path] = queue
        return queue

    def leaf(self, owner: Owner) -> Queue:
        self.of(owner)
        return self.queues[owner.queue]

    def of(self, owner: Owner) -> tuple[Account, ...]:
        """Returns every account that the owner's work is charged to, from the leaf upwards."""
        accounts = self._by_owner.get(owner)
        if accounts is None:
            leaf = self.queue(owner.queue)
            quota = self._namespaces.get(owner.namespace, Namespace()).quota
            if quota and leaf.path not in self.tree.queues and leaf.path not in self.draining:
                leaf.max = quota.max or leaf.max
                leaf.guaranteed = quota.guaranteed or leaf.guaranteed
                leaf.max_applications = quota.max_applications or leaf.max_applications
            accounts = self._by_owner[owner] = tuple(_accounts(leaf, owner))
            self._owners_in.setdefault(leaf.path, []).append(owner)
            count(self._owners_from, owner.namespace, 1)
        return accounts

    def has_read_quota_of(self, namespace: str) -> bool:
        """Whether a queue may have taken its limits from that namespace."""
        return namespace in self._owners_from

    def forget(self, queue: Queue) -> None:
        assert queue.parent
        del self.queues[queue.path], queue.parent.children[queue.path]
        self.draining.pop(queue.path, None)
        for owner in self._owners_in.pop(queue.path, ()):
            del self._by_owner[owner]
            count(self._owners_from, owner.namespace, -1)


def _accounts(leaf: Queue, owner: Owner) -> Iterator[Account]:
    # Work is charged to one group: the first that matches on the way up.
    named = (group for queue in leaf.lineage() for group in queue.spec.group_limits)
    group = next((group for group in named if group == EVERYONE or group in owner.groups), None)
    for queue in leaf.lineage():
        yield queue
        if limit := queue.spec.user_limits.get(owner.user) or queue.spec.user_limits.get(EVERYONE):
            yield queue.account_of(f"user {owner.user}", limit)
        if group and (limit := queue.spec.group_limits.get(group)):
            yield queue.account_of(f"group {group}", limit)


def over_any_max(accounts: tuple[Account, ...], request: Amounts) -> OverMax | None:
    """Returns the limit that the request exceeds on its own, however idle the queues are."""
    for account in accounts:
        for name, limit in account.max.items():
            if request.get(name, 0) > limit:
                return OverMax(account.path, name, request[name], limit, account.holder)
    return None
