"""Turns a gang's waiting members into asks in the line, and granted asks into seats."""

from collections import Counter, defaultdict
from collections.abc import Hashable

from muster.core.cluster import Cluster
from muster.core.fit import Demand, Plan
from muster.core.gang import MINIMUM, Gang, Seat, membership, seat_for
from muster.core.line import Ask
from muster.core.model import Outcome, Phase, Pod
from muster.core.reasons import MissingMembers
from muster.core.resources import FrozenMap, total


def declared_minimum(gang: Gang) -> dict[str, int]:
    """Pods that the same controller has already seen succeed will not be made again, so they count as present."""
    controllers = {pod.controller for pod in gang.pods.values() if pod.controller and not gang.job}
    done = Counter(
        membership(pod).group
        for pod in gang.finished.values()
        if pod.outcome is Outcome.SUCCEEDED and pod.controller in controllers and not pod.disrupted
    )
    minimum = {group.name: max(group.minimum - done[group.name], 0) for group in gang.spec.groups}
    if gang.shrunk_to is not None and minimum:
        last = gang.spec.groups[-1].name
        minimum[last] = min(minimum[last], gang.shrunk_to)
    return minimum


def minimum_seats(cluster: Cluster, gang: Gang) -> list[Seat] | MissingMembers:
    members: dict[str, list[Pod]] = defaultdict(list)
    for pod in gang.waiting():
        members[membership(pod).group].append(pod)
    seats: list[Seat] = []
    for group in gang.spec.groups:
        seats += map(seat_for, members[group.name][: gang.minimum[group.name]])
        missing = gang.minimum[group.name] - len(members[group.name])
        if missing > 0 and group.shape is None:
            like = next(iter(members[group.name] or gang.pods.values())).shape.request
            quota = cluster.ledger.resource_quota_blocker(gang.key.namespace, {n: a * missing for n, a in like.items()})
            return MissingMembers(sum(gang.minimum.values()), quota)
        if group.shape:
            seats += (Seat(group.name, group.shape, group.labels) for _ in range(missing))
    return seats


def demand_for(cluster: Cluster, gang: Gang, seats: list[Seat], prefer: str = "") -> Demand:
    domain = None
    if key := gang.spec.topology:
        nodes = (cluster.ledger.node(claim.node) for claim in gang.claims.values() if claim.gang)
        domain = next((node.labels[key] for node in nodes if node and key in node.labels), None)
    return Demand(gang.key.namespace, [gang.want(seat) for seat in seats], key, domain, gang.avoid, prefer)


def set_asks(cluster: Cluster, gang: Gang, wanted: dict[str, list[Seat]]) -> None:
    """Makes these the gang's asks. One that has not changed keeps its place."""
    for name, ask in list(gang.asks.items()):
        seats = wanted.get(name, [])
        if (
            [(seat.pod, seat.shape) for seat in seats] != [(seat.pod, seat.shape) for seat in ask.seats]
            or ask.demand.avoid != gang.avoid
            or ask.owner != gang.owner
        ):
            cluster.withdraw(ask)
    for name, seats in wanted.items():
        if name not in gang.asks:
            enter(cluster, _ask(cluster, gang, name, seats))


def enter(cluster: Cluster, ask: Ask, *, by_labels: bool = False) -> None:
    cluster.ledger.accounts.of(ask.owner)
    ask.gang.asks[ask.name] = ask
    ask.by_labels = by_labels or any(want.shape.minds_neighbours for want in ask.demand.wants)
    cluster.line.add(ask, _likeness(cluster, ask))
    cluster.changed_queues.add(ask.owner.queue)


def take_seats(cluster: Cluster, ask: Ask, plan: Plan) -> list[Seat]:
    """Moves the ask from the line into the gang, with its seats in the order of the plan."""
    cluster.withdraw(ask)
    ask.lane.served_at = cluster.now
    order = [*plan, *(index for index in range(len(ask.seats)) if index not in plan)]
    for index in order:
        ask.seats[index].node = plan.get(index, "")
        ask.gang.add_seat(ask.seats[index])
    ask.gang.reason = None
    cluster.dirty[ask.gang] = None
    return [ask.seats[index] for index in order]


def hold(cluster: Cluster, gang: Gang, seats: list[Seat]) -> None:
    """Starts to hold seats that were just granted."""
    assert gang.owner
    if not seats[0].extra:
        gang.phase = Phase.RESERVING
        if gang.deadline is None or not gang.failures:
            gang.deadline = cluster.now + gang.timeout
    allowed = len(seats) == 1 or cluster.ledger.accounts.leaf(gang.owner).properties.by_nomination
    if not (allowed and all(seat.pod and seat.node for seat in seats)):
        for seat in seats:
            gang.reserve(seat, cluster.now)


def _ask(cluster: Cluster, gang: Gang, name: str, seats: list[Seat]) -> Ask:
    asker = gang.founder() if name == MINIMUM else gang.pods[name]
    assert asker and gang.owner
    return Ask(
        gang,
        name,
        gang.owner,
        seats,
        demand_for(cluster, gang, seats),
        request=total(seat.shape.request for seat in seats),
        unborn=total(seat.shape.request for seat in seats if not seat.pod),
        priority=asker.priority,
        created=asker.created,
        may_preempt=asker.may_preempt,
    )


def _likeness(cluster: Cluster, ask: Ask) -> Hashable:
    """Equal for asks that get the same answer."""
    accounts, demand = cluster.ledger.accounts, ask.demand
    apps_matter = accounts.leaf(ask.owner).properties.fair or any(a.max_applications for a in accounts.of(ask.owner))
    shares_app = ask.gang.app != str(ask.gang.key) or (ask.name != MINIMUM and not ask.gang.lone)
    return (
        ask.owner,
        ask.gang.app if apps_matter and shares_app else "",
        frozenset(Counter((w.shape, FrozenMap(w.labels) if ask.by_labels else None) for w in demand.wants).items()),
        (demand.topology, demand.domain, demand.avoid),
        (ask.unborn, ask.priority, ask.may_preempt, ask.gang.spec.estimated),
    )
