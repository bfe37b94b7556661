"""Whom one ask may preempt, by guarantees, fences and priorities."""

from dataclasses import dataclass
from itertools import takewhile

from muster.core.quota.accounts import Accounts, Queue
from muster.core.state.backlog import Ask
from muster.core.state.gang import Gang
from muster.core.state.whole import View
from muster.core.values.needs import Awaited, Need
from muster.core.values.resources import Amounts
from muster.core.values.timing import NEVER

_PROMISES_AT_ONCE = 100  # For one gang. Each promise rewrites the gang's record, which lists all the others.


@dataclass(frozen=True, slots=True)
class Objection:
    """Why an ask does not preempt now, what could change that, and when to ask again at the latest."""

    message: str
    needs: tuple[Awaited, ...] = ()
    until: float = NEVER


# The loss may have failed the gang's Job, or the node may come back. Then the victims would have gone for nothing.
NO_REPLACEMENT = Objection("no pod has come yet to replace the one that the gang lost")


def rights_of(state: View, ask: Ask) -> "Rights | Objection":
    """Returns whom the ask may preempt, or why it may preempt nobody."""
    accounts = state.ledger.accounts
    leaf, namespace = accounts.leaf(ask.owner), ask.owner.namespace
    guarantors = [queue.path for queue in leaf.lineage() if queue.guaranteed]
    if not accounts.tree.preemption:
        return Objection("the queue file turns preemption off")
    if not (leaf.properties.preempt_within or guarantors):
        return Objection("its queue has no guarantee, and only a guarantee gives the right to preempt")
    if not ask.may_preempt:
        return Objection("its PriorityClass says preemptionPolicy: Never")
    if not ask.is_repair and state.now < (due := ask.created + leaf.properties.preemption_delay):
        return Objection(f"not for another {due - state.now:.0f}s (preemption.delay)", until=due)
    if state.ledger.over_resource_quota(namespace, ask.uncreated):
        return Objection("its ResourceQuota would not let it start anyway", ((Need.RESOURCE_QUOTA, namespace),))
    if len(ask.gang.promised) >= _PROMISES_AT_ONCE:
        return Objection("many of its gang's pods are waiting for their victims already", (Need.VICTIMS,))
    rights = Rights(accounts, ask)
    if not rights.owed and not leaf.properties.preempt_within:
        message = "it would take its queue past its guarantee, or asks for nothing that is guaranteed"
        return Objection(message, tuple((Need.QUOTA, path) for path in guarantors))
    if ask.is_repair and not any(seat.pod or seat.extra for seat in ask.seats):
        return NO_REPLACEMENT
    return rights


class Rights:
    def __init__(self, accounts: Accounts, ask: Ask) -> None:
        self._accounts, self._ask = accounts, ask
        self.leaf = accounts.leaf(ask.owner)
        self._lineage = list(self.leaf.lineage())
        self.fence = next((q for q in self._lineage if q.properties.preemption_fence), self._lineage[-1])
        self.owed = _owed(self._lineage, ask.uses)
        self._verdicts: dict[tuple[str, int], bool] = {}

    def floors(self, leaf: Queue) -> list[Queue]:
        """Returns the queues whose usage falls if the ask takes room from that leaf. A shared ancestor's does not."""
        return list(takewhile(lambda queue: queue not in self._lineage, leaf.lineage()))

    def allow(self, gang: Gang, priority: int) -> bool:
        key = gang.owner.queue, priority
        if key not in self._verdicts:
            self._verdicts[key] = self._allows(self._accounts.leaf(gang.owner), priority)
        return self._verdicts[key] and (key[0] != self.leaf.path or gang.app != self._ask.gang.app)

    def might_allow(self, gang: Gang) -> bool:
        """Whether the ask may preempt any part of the gang, whose members can differ in priority."""
        return self.allow(gang, gang.priority) or (
            not gang.lone and any(self.allow(gang, member.pod.priority) for member in gang.members.all.values())
        )

    def _allows(self, leaf: Queue, priority: int) -> bool:
        if leaf.properties.shielded:
            return False
        if leaf is self.leaf:
            return leaf.properties.preempt_within and priority < self._ask.priority
        theirs = self.floors(leaf)
        if not theirs or self.fence not in leaf.lineage():
            return False
        ours = list(takewhile(lambda queue: queue is not theirs[-1].parent, self._lineage))
        return self.owed in ours and _rank(theirs, priority) <= _rank(ours, self._ask.priority)

    def rule(self, victim: Gang) -> str:
        if victim.owner.queue == self.leaf.path or not self.owed:
            return f"it has a higher priority, and queue {self.leaf.path} sets preemption.within-queue"
        return f"queue {self.owed.path} is below its guarantee"


def _owed(lineage: list[Queue], request: Amounts) -> Queue | None:
    """Returns the lowest queue whose guarantee covers the request. For each resource the nearest guarantee counts."""
    guarantors = {name: queue for queue in reversed(lineage) for name in queue.guaranteed if name in request}
    if any(queue.used[name] + request[name] > queue.guaranteed[name] for name, queue in guarantors.items()):
        return None
    return next((queue for queue in lineage if queue in guarantors.values()), None)


def _rank(queues: list[Queue], priority: int) -> int:
    for queue in queues:
        priority = queue.properties.seen_from_parent(priority)
    return priority


def outranks(accounts: Accounts, ask: Ask, other: Ask) -> bool:
    """Whether the ask has the higher priority, as the lowest queue above both asks sees it."""
    ours, theirs = (list(accounts.leaf(each.owner).lineage()) for each in (ask, other))
    meeting = next(queue for queue in ours if queue in theirs)
    ranks = _rank(ours[: ours.index(meeting)], ask.priority), _rank(theirs[: theirs.index(meeting)], other.priority)
    return meeting.properties.sort_by_priority and ranks[0] > ranks[1]


def would_take_back(accounts: Accounts, ask: Ask, other: Ask) -> bool:
    """Whether the ask could preempt the other, had that started."""
    if not (accounts.tree.preemption and ask.may_preempt):
        return False
    rights = Rights(accounts, ask)
    if not ((rights.owed or rights.leaf.properties.preempt_within) and rights.allow(other.gang, other.priority)):
        return False
    # A queue is never taken below its guarantee, and a gang goes whole.
    floors = rights.floors(accounts.leaf(other.owner))
    return all(q.used[name] >= amount for q in floors for name, amount in q.guaranteed.items() if name in other.uses)
