"""The possible victims of a preemption, and their cost."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache, partial

from muster.core.gangs.clock import protected_until
from muster.core.gangs.eviction import job_to_suspend
from muster.core.state.gang import Gang
from muster.core.state.seats import Promised, Seat
from muster.core.state.whole import View
from muster.core.values.model import Phase, Pod, age, membership
from muster.core.values.resources import LARGEST, Amounts, Resources
from muster.core.values.steps import Steps, finish


class Kind(IntEnum):
    """The kinds of victim, from the least harmful to the most."""

    UNUSED_SEAT = 0
    BEYOND_MINIMUM = 1
    EXECUTOR = 2
    WHOLE = 3


@dataclass(eq=False, slots=True)
class Victim:
    """The smallest thing that can be preempted by itself: a seat, a pod, or whole gangs."""

    kind: Kind
    claims: tuple[str, ...]
    pods: tuple[Pod, ...] = ()
    seats: tuple[tuple[Gang, Seat], ...] = ()
    whole: tuple[Gang, ...] = ()
    priority: int = 0
    created: float = 0
    work: float = 0  # The work that would be lost: its dominant share of the cluster, times how long it has run.
    part_of: Gang | None = None  # For a seat or a pod: its gang, whose victim of kind WHOLE has the same claims.
    is_opportunistic: bool = False
    prefers_to_stay: bool = field(init=False)

    def __post_init__(self) -> None:
        self.prefers_to_stay = any(pod.prefers_to_stay for pod in self.pods)

    @property
    def rank(self) -> tuple[bool, bool, Kind, int, float, int, float]:
        harm = not self.is_opportunistic, self.prefers_to_stay, self.kind, self.priority
        return *harm, self.work, len(self.pods), -self.created


Cost = tuple[float, ...]
_ShareOf = Callable[[Resources], float]


def cost(victims: Iterable[Victim]) -> Cost:
    """Returns a sort key: the worst harm, the highest priority it hits, the work and the pods lost, and their age."""
    victims = list(victims)
    worst = max((victim.rank[:4] for victim in victims), default=(False, False, -1, 0))
    regular = round(sum(victim.work for victim in victims if not victim.is_opportunistic), 9)
    pods = sum(len(victim.pods) for victim in without_overlap(victims))
    work = round(sum(victim.work for victim in victims), 9)
    oldest = min((victim.created for victim in victims), default=0)
    return *worst, regular, work, pods, len(victims), -oldest


def without_overlap(victims: Iterable[Victim]) -> list[Victim]:
    """Returns the victims without the parts of gangs that go whole, so that no claim is counted twice."""
    distinct = dict.fromkeys(victims)
    whole = {gang for victim in distinct for gang in victim.whole}
    return [victim for victim in distinct if victim.part_of not in whole]


def candidates(
    state: View, gangs: Iterable[Gang], allowed: Callable[[Gang, int], bool], *, has_min_runtime: bool = True
) -> Iterator[Victim]:
    """Returns the possible victims, cheapest first. `allowed` says whether that gang and priority may be preempted."""
    return finish(finding_candidates(state, gangs, allowed, has_min_runtime=has_min_runtime))


def finding_candidates(
    state: View, gangs: Iterable[Gang], allowed: Callable[[Gang, int], bool], *, has_min_runtime: bool = True
) -> Steps[Iterator[Victim]]:
    def is_protected(gang: Gang) -> bool:
        return has_min_runtime and state.now < protected_until(state, gang)

    found: list[Victim] = []
    share_of = cache(partial(_share_of, state.ledger.capacity))
    covered: set[Gang] = set()
    for gang in gangs:
        yield
        if gang.evicting or gang.phase not in (Phase.RESERVING, Phase.RUNNING) or not holds_room(gang):
            continue
        if not is_protected(gang):
            found += _parts(state, gang, share_of)
        elif not gang.disbanded:
            found += (each for each in _parts(state, gang, share_of) if each.kind is Kind.BEYOND_MINIMUM)
        if gang not in covered and _can_go_whole(state, gang):
            whole = _tied_together(state, gang)
            covered.update(whole)
            if not any(is_protected(each) or _has_a_part_under_notice(each) for each in whole):
                found.append(_whole(state, whole, share_of))

    def may_go(victim: Victim) -> bool:
        return (
            bool(victim.claims)
            and all(allowed(gang, gang.priority) for gang in (*victim.whole, *(gang for gang, _ in victim.seats)))
            and all(_may_evict(state, pod) and allowed(state.gang_of[pod.uid], pod.priority) for pod in victim.pods)
        )

    return filter(may_go, sorted(found, key=lambda victim: victim.rank))


def _has_a_part_under_notice(gang: Gang) -> bool:
    """Whether a member waits to be evicted for another's promise. The gang can go whole once that is settled."""
    members = gang.touched_members(gang.members.in_transition)
    return any(each.eviction and each.eviction.awaits_notice for each in members)


def holds_room(gang: Gang) -> bool:
    return bool(gang.members.running or gang.seats.all)


def _may_evict(state: View, pod: Pod) -> bool:
    member = state.member(pod.uid)
    return member is not None and not (membership(pod).adopted or pod.shares_devices) and member.spared_until is None


def _staying(gang: Gang) -> list[Pod]:
    return [m.pod for m in gang.members.all.values() if m.is_running and not m.pod.is_leaving and not m.eviction]


def _can_go_whole(state: View, gang: Gang) -> bool:
    """A disbanded gang goes pod by pod, unless evicting one pod would suspend its Job."""
    return gang.lone or not gang.disbanded or any(job_to_suspend(state, m.pod) for m in gang.members.all.values())


def _parts(state: View, gang: Gang, share_of: _ShareOf) -> Iterator[Victim]:
    if gang.lone or gang.phase is not Phase.RUNNING:
        return
    if not gang.seats.all and not gang.spec.elastic and gang.members.running == sum(gang.minimum.values()):
        return
    part = partial(Victim, is_opportunistic=gang.is_opportunistic)
    for seat in gang.seats.all.values():
        # The seats of a job's own pods, or of a lost member, will be used. Without them the gang would be partial.
        if not seat.pod and (gang.spec.elastic or not (seat.lost or gang.job or gang.follows_an_object)):
            part_of = None if isinstance(seat.state, Promised) else gang
            yield part(Kind.UNUSED_SEAT, (seat.id,), seats=((gang, seat),), priority=gang.priority, part_of=part_of)
    if gang.spec.indivisible:
        return
    needed = Counter(gang.minimum)
    for pod in sorted(_staying(gang), key=age):
        member = membership(pod)
        needed[member.group] -= 1
        if not member.leader and (needed[member.group] < 0 or gang.spec.elastic) and not job_to_suspend(state, pod):
            kind = Kind.BEYOND_MINIMUM if needed[member.group] < 0 else Kind.EXECUTOR
            work = _work(state, gang, [pod], share_of)
            yield part(kind, (pod.uid,), (pod,), priority=pod.priority, created=pod.created, work=work, part_of=gang)


def _tied_together(state: View, gang: Gang) -> list[Gang]:
    """Returns the gangs that must go with this one, because suspending a Job stops all its pods."""
    if not (gang.members.controlled or gang.declared.job):
        return [gang]
    gangs, jobs = {gang: None}, set()
    pending = [gang]
    while pending:
        gang = pending.pop()
        for pod in _staying(gang):
            if (job := job_to_suspend(state, pod, with_its_gang=not gang.disbanded)) and job.uid not in jobs:
                jobs.add(job.uid)
                kin = dict.fromkeys(state.gang_of[uid] for uid in state.cluster.pods_of_job(job))
                others = [each for each in kin if each not in gangs and holds_room(each)]
                gangs.update(dict.fromkeys(others))
                pending += others
    return list(gangs)


def _whole(state: View, gangs: list[Gang], share_of: _ShareOf) -> Victim:
    pods: list[Pod] = []
    seats: list[str] = []
    work = 0.0
    for gang in gangs:
        staying = _staying(gang)
        pods += staying
        work += _work(state, gang, staying, share_of)
        if gang.seats.all:
            seats += (seat.id for seat in gang.seats.all.values() if not isinstance(seat.state, Promised))
    return Victim(
        Kind.WHOLE if pods else Kind.UNUSED_SEAT,
        tuple([pod.uid for pod in pods] + seats),
        tuple(pods),
        whole=tuple(gangs),
        priority=max([pod.priority for pod in pods], default=gangs[0].priority),
        created=min([pod.created for pod in pods], default=0),
        work=round(work, 9),
        is_opportunistic=all(gang.is_opportunistic for gang in gangs),
    )


def _work(state: View, gang: Gang, pods: list[Pod], share_of: _ShareOf) -> float:
    started, work = gang.clock.run.started if gang.clock.run else 0, 0.0
    for pod in pods:
        if pod.node:
            work += share_of(pod.shape.request) * max(state.now - max(started, pod.created), 0)
    return work


def _share_of(capacity: Amounts, request: Resources) -> float:
    return max(amount / (capacity.get(name) or LARGEST) for name, amount in request.items())
