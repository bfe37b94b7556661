"""The long answer to "why does it wait?", from the state that `decide` has left."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from muster.core.accounts import Account
from muster.core.cluster import Cluster
from muster.core.fairness import FairOrder
from muster.core.gang import MINIMUM, Gang
from muster.core.ledger import Claim
from muster.core.line import Ask
from muster.core.preemption import plan_preemption
from muster.core.reasons import (
    BehindStarving,
    NoRoom,
    OverMax,
    OverResourceQuota,
    TooManyApplications,
    may_be_preempted_for,
)
from muster.core.resources import Tally, add, show, show_amount, tally

HOLDERS_SHOWN = 5

# By a phrase of the cause, which is all that a user with rights in one namespace can read. The first match counts.
_REMEDIES = {
    "exceeds the max": "ask for less, submit to another queue, or have the max raised",
    "has left under its max": "wait for work under that limit to end, or have the limit raised",
    "maxapplications": "wait for an application under that limit to end, or have maxapplications raised",
    "no node matches": "correct the selector or affinity, or add a node that has those labels",
    "does not tolerate": "add a toleration for that taint, or wait for room on other nodes",
    "even in an empty cluster": "ask for fewer or smaller pods, loosen their constraints, or add nodes",
    "nodes with room": "wait for work on matching nodes to end, or add nodes; after starvation.delay, room is kept",
    "ResourceQuota": "delete waiting or running pods in this namespace, or have the ResourceQuota raised",
    "members of the gang to be created": "create the missing members, or declare a smaller gang",
    "declares its size": "create the pod that has muster.sh/gang-size or the task groups",
    "PersistentVolumeClaim": "create the claim, and a volume or StorageClass that can bind it",
    "PodGroup": "create the PodGroup, and install its CRD if that is missing",
    "kept for a gang": "wait for that gang to start",
    "could not hold a seat": "remove what refuses the placeholder; muster tries again by itself",
    "autoscaler": "wait for new nodes, and see the autoscaler's events on the pods in muster-placeholders",
    "no queue takes": "name a leaf that you may submit to, or have the queue file changed",
}


@dataclass(slots=True)
class Explanation:
    subject: str
    state: str
    queue: str = ""
    cause: str = ""
    numbers: str = ""
    place: str = ""
    share: str = ""
    holders: list[str] = field(default_factory=list)
    preemption: str = ""
    remedy: str = ""
    note: str = ""


def remedy_for(cause: str) -> str:
    return next((remedy for phrase, remedy in _REMEDIES.items() if phrase in cause), "nothing; muster is working on it")


def largest_holders(held: dict[str, Tally], resources: Iterable[str]) -> list[str]:
    wanted = list(resources)
    relevant = {who: {name: amounts[name] for name in wanted if amounts[name]} for who, amounts in held.items()}
    ranked = sorted(filter(relevant.get, relevant), key=lambda who: ([-held[who][name] for name in wanted], who))
    more = [f"{len(ranked) - HOLDERS_SHOWN} more"] if ranked[HOLDERS_SHOWN:] else []
    return [f"{who} holds {show(relevant[who])}" for who in ranked[:HOLDERS_SHOWN]] + more


def elaborate(explanation: Explanation, cluster: Cluster, gang: Gang, uid: str) -> None:
    """Adds what only the whole cluster shows, for the pod or Job with that UID."""
    if refusal := next((holder.refusal for holder in gang.holders.values() if holder.refusal), ""):
        explanation.numbers = f"{sum(map(gang.holds, gang.seats))} of {len(gang.seats)} seats are held; {refusal}"
    ask = gang.asks.get(uid) or gang.asks.get(MINIMUM)
    if ask is None or ask.lane.reason is None:
        return
    reason, order = ask.lane.reason, FairOrder(cluster.ledger, cluster.line)
    explanation.queue, explanation.cause = ask.owner.queue, explanation.cause or str(reason)
    explanation.place = _place(cluster, order, ask)
    _count(explanation, cluster, ask)
    if not may_be_preempted_for(reason):
        explanation.preemption = "no: it serves neither a limit of this kind nor work that can never fit"
        return
    if lead := order.lead_over_rivals(cluster.ledger.accounts.leaf(ask.owner)):
        explanation.share = (
            f"{lead.queue} holds {lead.held:.0%} of the shared room against a fair share of {lead.fair:.0%}, "
            f"so freed room goes first to {', '.join(lead.behind[:HOLDERS_SHOWN])}"
        )
    planned = plan_preemption(cluster, ask)
    explanation.preemption = f"no: {planned}" if isinstance(planned, str) else "yes: it is about to preempt"


def _place(cluster: Cluster, order: FairOrder, ask: Ask) -> str:
    leaf = cluster.ledger.accounts.leaf(ask.owner)
    others = [each for lane in cluster.line.lanes.values() if lane.queue == leaf.path for each in lane.asks]
    own = order.place_in_leaf(leaf, ask)
    ahead = sum(order.place_in_leaf(leaf, each) < own for each in others)
    return f"{ahead + 1} of {len(others)} in queue {leaf.path}; later work that fits may pass it"


def _count(explanation: Explanation, cluster: Cluster, ask: Ask) -> None:
    ledger, reason = cluster.ledger, ask.lane.reason
    claims: Iterable[Claim] = ()
    resources: Iterable[str] = ask.request
    if isinstance(reason, OverMax | TooManyApplications | BehindStarving):
        holder = "" if isinstance(reason, BehindStarving) else reason.holder
        account = next(a for a in ledger.accounts.of(ask.owner) if (a.path, a.holder) == (reason.queue, holder))
        claims = [c for c in ledger.claims.values() if c.owner and account in ledger.accounts.of(c.owner)]
        resources = [reason.resource] if isinstance(reason, OverMax) else [n for n in account.max if n in ask.request]
        explanation.numbers = "; ".join(_left(account, name, ask.request[name]) for name in resources)
        resources = resources or ask.request
    elif isinstance(reason, NoRoom):
        filters = {want.shape.nodes for want in ask.demand.wants}
        rooms = {name: room for each in filters for name, room in ledger.matching(each).items()}
        claims, resources = (
            [each for room in rooms.values() for each in room.claims.values()],
            reason.lacking or resources,
        )
        free = {name: [max(room.free[name], 0) for room in rooms.values()] for name in resources}
        in_all, on_one = ({name: pick([0, *amounts]) for name, amounts in free.items()} for pick in (sum, max))
        explanation.numbers = (
            f"needs {show(ask.request)}; {len(rooms)} matching nodes have {show(in_all)} free, "
            f"and at most {show(on_one)} on one"
        )
    elif isinstance(reason, OverResourceQuota):
        left = ledger.resource_quotas[ask.owner.namespace][reason.quota][reason.resource]
        needs, has = (show({reason.resource: amount}) for amount in (ask.unborn[reason.resource], max(left, 0)))
        explanation.numbers = f"needs {needs}; ResourceQuota {reason.quota} has {has} left, before other gangs' seats"
    held: dict[str, Tally] = defaultdict(tally)
    for claim in claims:
        add(held[_holder(cluster, claim)], claim.shape.request)
    explanation.holders = largest_holders(held, resources)


def _left(account: Account, name: str, needs: int) -> str:
    left, most = (show_amount(name, max(n, 0)) for n in (account.max[name] - account.used[name], account.max[name]))
    whose = f"{account.holder} in {account.path}" if account.holder else account.path
    return f"needs {show({name: needs})}; {whose} has {left} left under its max of {most}"


def _holder(cluster: Cluster, claim: Claim) -> str:
    gang = cluster.gangs.get(claim.gang) if claim.gang else None
    if gang is None:
        return f"work outside the queues in {claim.namespace}"
    pod = next(iter(gang.pods.values()), None) if gang.lone else None
    job = pod and cluster.jobs.get(pod.controller)
    return f"{claim.namespace}/{(job or pod or gang.key).name}"
