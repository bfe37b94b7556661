"""Whom one ask may preempt, by guarantees, fences and priorities."""

from dataclasses import dataclass, replace
from itertools import takewhile

from muster.core.quota.accounts import Accounts, Queue
from muster.core.state.backlog import Ask
from muster.core.state.gang import Gang
from muster.core.state.whole import View
from muster.core.values.model import Owner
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
    borrower: str | None = None  # As in `OverMax`. None if no search has just ended.


# The loss may have failed the gang's Job, or the node may come back. Then the victims would have gone for nothing.
NO_REPLACEMENT = Objection("no pod has come yet to replace the one that the gang lost")
_OWN_LIMIT = Objection("only opportunistic work is preempted for a user's or group's limit, or for maxapplications")


def rights_of(state: View, ask: Ask, *, is_at_own_limit: bool = False) -> "Rights | Objection":
    """Returns whom the ask may preempt, or why it may preempt nobody. All other work may preempt opportunistic work.

    `is_at_own_limit` says that a user's or group's limit, or maxapplications, holds the ask back.
    """
    if ask.is_opportunistic:
        return Objection("it is opportunistic, and takes only room that is idle")
    accounts, namespace = state.ledger.accounts, ask.owner.namespace
    if state.ledger.over_resource_quota(namespace, ask.uncreated):
        return Objection("its ResourceQuota would not let it start anyway", ((Need.RESOURCE_QUOTA, namespace),))
    if len(ask.gang.promised) >= _PROMISES_AT_ONCE:
        return Objection("many of its gang's pods already wait for preempted pods to leave", (Need.VICTIMS,))
    objection = _OWN_LIMIT if is_at_own_limit else _why_not_regular_work(state, ask)
    if objection and not state.ledger.opportunistic:
        return replace(objection, needs=(*objection.needs, Need.OPPORTUNISTIC_WORK))
    if ask.is_repair and not any(seat.pod or seat.extra for seat in ask.seats):
        return NO_REPLACEMENT
    return Rights(accounts, ask, objection)


def _why_not_regular_work(state: View, ask: Ask) -> Objection | None:
    accounts = state.ledger.accounts
    leaf = accounts.leaf(ask.owner)
    guarantors = [queue.path for queue in leaf.lineage() if queue.guaranteed]
    if not accounts.tree.preemption:
        return Objection("the queue file turns preemption off")
    if not (leaf.properties.preempt_within or guarantors):
        return Objection("its queue has no guarantee, and only a guarantee gives the right to preempt")
    if not ask.may_preempt:
        return Objection("its PriorityClass says preemptionPolicy: Never")
    if not ask.is_repair and state.now < (due := ask.created + leaf.properties.preemption_delay):
        return Objection(f"not for another {due - state.now:.0f}s (preemption.delay)", until=due)
    if not _owed(list(leaf.lineage()), ask.uses) and not leaf.properties.preempt_within:
        if any(name in ask.uses for queue in leaf.lineage() for name in queue.guaranteed):
            message = "it would take its queue past its guarantee"
        else:
            message = "it asks for nothing that its queue is guaranteed"
        return Objection(message, tuple((Need.QUOTA, path) for path in guarantors))
    return None


class Rights:
    def __init__(self, accounts: Accounts, ask: Ask, objection: Objection | None = None) -> None:
        """`objection` is why the ask may preempt only opportunistic work, if that is so."""
        self._accounts, self._ask, self.objection = accounts, ask, objection
        self.leaf = accounts.leaf(ask.owner)
        self._lineage = list(self.leaf.lineage())
        self.fence = self.leaf.fence
        self.owed = None if objection else _owed(self._lineage, ask.uses)
        self.reclaims_any = self.owed is not None and self.leaf.properties.reclaims_any
        self._verdicts: dict[tuple[str, int], bool] = {}

    def floors(self, leaf: Queue) -> list[Queue]:
        """Returns the queues whose usage falls if the ask takes room from that leaf. A shared ancestor's does not."""
        return list(takewhile(lambda queue: queue not in self._lineage, leaf.lineage()))

    def allow(self, gang: Gang, priority: int) -> bool:
        if gang.is_opportunistic or self.objection:
            return yields_to(self._accounts, gang, self._ask)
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
        if not (ours := self.queues_owed_by(leaf)):
            return False
        return self.reclaims_any or _rank(self.floors(leaf), priority) <= _rank(ours, self._ask.priority)

    def queues_owed_by(self, leaf: Queue) -> list[Queue]:
        """Returns the ask's queues up to where they meet that leaf's, if a guarantee among them reaches the leaf."""
        theirs = self.floors(leaf)
        if not theirs or self.fence not in leaf.lineage():
            return []
        ours = list(takewhile(lambda queue: queue is not theirs[-1].parent, self._lineage))
        return ours if self.owed in ours else []

    def rule(self, victim: Gang) -> str:
        if victim.is_opportunistic:
            return "opportunistic work yields to all other work"
        if victim.owner.queue == self.leaf.path or not self.owed:
            return f"it has a higher priority, and queue {self.leaf.path} sets preemption.within-queue"
        return f"queue {self.owed.path} is below its guarantee"


def yields_to(accounts: Accounts, gang: Gang, ask: Ask) -> bool:
    """Whether the gang is opportunistic, and within the ask's reach."""
    if not gang.is_opportunistic or ask.is_opportunistic or gang.app == ask.gang.app:
        return False
    return is_within_fence(accounts, gang.owner, ask)


def is_within_fence(accounts: Accounts, owner: Owner, ask: Ask) -> bool:
    return accounts.leaf(ask.owner).fence in accounts.leaf(owner).lineage()


def _owed(lineage: list[Queue], request: Amounts) -> Queue | None:
    """Returns the lowest queue whose guarantee covers the request. For each resource the nearest guarantee counts."""
    guarantors = {name: queue for queue in reversed(lineage) for name in queue.guaranteed if name in request}
    if any(queue.regular[name] + request[name] > queue.guaranteed[name] for name, queue in guarantors.items()):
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
    if ask.is_opportunistic or not (accounts.tree.preemption and ask.may_preempt):
        return False
    rights = Rights(accounts, ask)
    if not ((rights.owed or rights.leaf.properties.preempt_within) and rights.allow(other.gang, other.priority)):
        return False
    # A gang goes whole, and by default no queue is taken below its guarantee.
    floors = rights.floors(accounts.leaf(other.owner))
    guarantees = [(q, name, amount) for q in floors for name, amount in q.guaranteed.items() if name in other.uses]
    if rights.reclaims_any:
        return all(queue.regular[name] + other.uses[name] > amount for queue, name, amount in guarantees)
    return all(queue.regular[name] >= amount for queue, name, amount in guarantees)
