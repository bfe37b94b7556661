"""Seats for members that do not exist yet. A prediction must never be the reason that work cannot run."""

from collections.abc import Iterator
from dataclasses import replace

from muster.core.gangs.losses import pods_to_come
from muster.core.gangs.whereabouts import parts_of
from muster.core.quota.accounts import over_any_max
from muster.core.room.demand import Demand
from muster.core.room.fit import plan_on_empty_cluster
from muster.core.state.gang import Gang
from muster.core.state.seats import Seat
from muster.core.state.whole import State
from muster.core.values.constraints import NodeFilter, Shape, Toleration
from muster.core.values.model import Pod, TaskGroup, membership
from muster.core.values.resources import FrozenMap, Resources, total

STAGE_PATIENCE = 10.0
_A_SLOT: Resources = FrozenMap(pods=1)


def may_come_in_stages(gang: Gang) -> bool:
    """Whether the gang's controller may wait for the first members to run before it makes the rest."""
    return not gang.job and bool(gang.members.controlled or gang.spec.resources)


def predicts_at(gang: Gang) -> float | None:
    return gang.members.newest + STAGE_PATIENCE if gang.unseated and may_come_in_stages(gang) else None


def is_predicted(gang: Gang, group: str) -> bool:
    """Whether muster sized the group's seats, and not the user."""
    is_declared = gang.group_named(group).shape is not None and not (gang.job or gang.follows_an_object)
    return not (gang.spec.elastic or is_declared)


def unborn_seats(gang: Gang, group: TaskGroup, members: dict[str, list[Pod]]) -> list[Seat]:
    """Returns seats for the group's members that do not exist yet. `members` has the others, by group, oldest first."""
    missing = gang.minimum[group.name] - len(members[group.name])
    if group.shape and not (group.workload and members[group.name]):  # A real pod is a better guide than a template.
        shape = replace(group.shape, request=gang.real_request) if gang.real_request else group.shape
        return [Seat(group.name, shape, group.labels)] * missing
    if missing <= 0:
        return []
    like = (members[group.name] or next(filter(None, members.values())))[0]
    coming = membership(like).coming or (like.shape,)
    shapes = [coming[min(max(len(members[group.name]) - 1, 0) + index, len(coming) - 1)] for index in range(missing)]
    if request := _share_of_the_rest(gang, members):
        sized = {shape: _resized(shape, request) for shape in dict.fromkeys(shapes)}
        shapes = [sized[shape] for shape in shapes]
    return [Seat(group.name, shape, like.labels) for shape in shapes]


def _share_of_the_rest(gang: Gang, members: dict[str, list[Pod]]) -> Resources | None:
    present = [pod for name, size in gang.minimum.items() for pod in members[name][:size]]
    taken = total(pod.shape.request for pod in present)
    # Members that have succeeded have left the minimum, and are still in the declared sum.
    missing = sum(group.minimum for group in gang.spec.groups) - len(present)
    rest = {name: (amount - taken.get(name, 0)) // missing for name, amount in gang.spec.resources.items()}
    rest = {name: amount for name, amount in rest.items() if amount > 0}
    return FrozenMap(rest | _A_SLOT) if rest else None


def _resized(shape: Shape, request: Resources) -> Shape:
    devices = tuple(Toleration(name, "Exists", effect="NoSchedule") for name in request if "/" in name)
    return replace(shape, request=request, nodes=_tolerating(shape.nodes, devices))


def _tolerating(nodes: NodeFilter, more: tuple[Toleration, ...]) -> NodeFilter:
    return replace(nodes, tolerations=tuple(dict.fromkeys(nodes.tolerations + more)))


def may_be_wrong(gang: Gang) -> bool:
    """Whether the gang's seats are predicted and may be wrong. A Job is simply resumed to get its real pods."""
    has_all = all(gang.members.of(name).ready >= size for name, size in gang.minimum.items())
    return not (has_all or gang.job or gang.spec.estimated)


def most_careful_that_fits(state: State, gang: Gang, seats: list[Seat]) -> list[Seat]:
    """Returns the seats as predicted, unless those could never fit and a less demanding prediction could."""
    are_like_those_seen = pods_to_come(state, gang) >= sum(not seat.pod for seat in seats)
    if are_like_those_seen and not gang.follows_an_object:
        return seats
    guesses = [guess for guess in _bolder_guesses(gang, seats) if guess != seats]
    if not guesses or _can_ever_fit(state, gang, seats):
        return seats
    if state.autoscaling and gang.retry.failures:
        return guesses[-1]
    return next((guess for guess in guesses if _can_ever_fit(state, gang, guess)), seats)


def _bolder_guesses(gang: Gang, seats: list[Seat]) -> Iterator[list[Seat]]:
    """Yields three guesses for the missing pods: more tolerations, then no constraints, then no size either."""
    # Tolerations that admission added to existing pods will be added to the rest. Kubernetes' own are on every pod.
    seen = (each for shape in dict.fromkeys(s.shape for s in seats if s.pod) for each in shape.nodes.tolerations)
    added = tuple(dict.fromkeys(each for each in seen if not each.key.startswith("node.kubernetes.io/")))

    def guess(seat: Seat, level: int) -> Seat:
        shape = replace(seat.shape, nodes=_tolerating(seat.shape.nodes, added))
        if level and is_predicted(gang, seat.group):
            request = shape.request if level == 1 or gang.spec.resources else _A_SLOT
            shape = Shape(request, NodeFilter(tolerations=shape.nodes.tolerations))
        return Seat(seat.group, shape, seat.labels)

    uncreated = {(seat.group, seat.shape): seat for seat in seats if not seat.pod}
    for level in range(1 if gang.follows_an_object else 3):  # A template's size and selectors are no guess.
        bolder = {kind: guess(seat, level) for kind, seat in uncreated.items()}
        yield [seat if seat.pod else bolder[seat.group, seat.shape] for seat in seats]


def _can_ever_fit(state: State, gang: Gang, seats: list[Seat]) -> bool:
    if over_any_max(state.ledger.accounts.of(gang.owner), total(seat.shape.charge for seat in seats)):
        return False
    if state.autoscaling:  # Only a timeout shows that no node will come.
        return not gang.retry.failures
    demand = Demand(
        gang.key.namespace, list(map(gang.want, seats)), gang.spec.topology, parts=parts_of(state, gang, seats)
    )
    return isinstance(plan_on_empty_cluster(state.ledger, demand), dict)
