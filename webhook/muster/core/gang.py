"""The state of one gang. A lone pod is a gang with no minimum, whose one member is beyond it."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from muster.core.actions import NewPlaceholder
from muster.core.constraints import NO_LABELS, Labels, Shape
from muster.core.fit import Want
from muster.core.ledger import Claim
from muster.core.model import DEFAULT_TIMEOUT, GangSpec, Job, Key, Membership, Owner, Phase, Placeholder, Pod
from muster.core.reasons import Reason
from muster.core.records import GangRecord

if TYPE_CHECKING:
    from muster.core.line import Ask

MINIMUM = ""  # Keys the ask and the promise for the whole minimum. Those for single pods go by UID.
NO_SPEC = GangSpec(groups=())
_NEVER = float("inf")


@dataclass(eq=False, slots=True)
class Seat:
    """Room for one member that has not been released yet."""

    group: str
    shape: Shape
    labels: Labels = NO_LABELS
    pod: str = ""
    extra: bool = False  # Beyond the minimum.
    lost: bool = False  # It stands in for a member that was lost.
    id: str = ""
    node: str = ""
    home: str = ""  # Where it was before it lost its node.
    promised: bool = False
    holder: str = ""  # Its placeholder. A planned seat without one is held by nomination.
    former: str = ""  # The placeholder it had before.
    pinned: bool = True
    seen: bool = False  # Whether the placeholder, or the nomination, has been observed or asked for.
    refused_at: float | None = None
    replaces: tuple[str, ...] = ()  # Placeholders that go when it is handed over, because it took their room.

    @property
    def planned(self) -> bool:
        return bool(self.node or self.holder)


@dataclass(slots=True)
class Release:
    """A member that is past the gate and not bound yet."""

    node: str
    since: float
    holder: str = ""
    corrected: bool = False
    stalled: bool = False


@dataclass(slots=True)
class Promise:
    seats: list[Seat]
    nodes: tuple[str, ...]
    victims: tuple[str, ...]
    whole: tuple[str, ...]
    deadline: float  # For the victims to start terminating.


@dataclass(eq=False, slots=True)
class Gang:
    key: Key
    lone: bool = False
    owner: Owner | None = None
    app: str = ""
    spec: GangSpec = NO_SPEC
    priority: int = 0
    phase: Phase = Phase.QUEUED
    disbanded: bool = False  # Its members go one by one.
    left_over: bool = False  # Its waiting members were beyond the minimum of a run that has just succeeded.

    pods: dict[str, Pod] = field(default_factory=dict)
    finished: dict[str, Pod] = field(default_factory=dict)
    lost: list[Pod] = field(default_factory=list)  # Since the last step.
    stranded: frozenset[str] = frozenset()  # Bound to a node that is gone.
    job: Job | None = None
    resumed: Job | None = None  # The state of the Job in which it was last asked to resume.
    holders: dict[str, Placeholder] = field(default_factory=dict)

    minimum: dict[str, int] = field(default_factory=dict)
    shrunk_to: int | None = None
    seats: list[Seat] = field(default_factory=list)
    released: dict[str, Release] = field(default_factory=dict)
    asks: dict[str, "Ask"] = field(default_factory=dict)
    promises: dict[str, Promise] = field(default_factory=dict)
    doomed: dict[str, float] = field(default_factory=dict)  # Pods being evicted, and when to ask again.
    doom: str = ""  # What their Events say.
    evicting: bool = False  # All of it.

    deadline: float | None = None
    repair_deadline: float | None = None
    retry_at: float = 0
    failures: int = 0
    avoid: frozenset[str] = frozenset()
    reason: Reason | None = None

    dropping: dict[str, Claim | None] = field(default_factory=dict)  # Placeholders on their way out.
    to_drop: list[str] = field(default_factory=list)
    to_create: list[NewPlaceholder] = field(default_factory=list)
    serial: int = 0
    claims: dict[str, Claim] = field(default_factory=dict)
    told: dict[str, Reason] = field(default_factory=dict)
    saved: GangRecord | None = None
    wake_at: float = _NEVER

    @property
    def timeout(self) -> float:
        return self.spec.timeout if self.spec.groups else DEFAULT_TIMEOUT

    @property
    def is_gone(self) -> bool:
        return not (self.pods or self.finished or self.job or self.holders or self.dropping)

    def adopt(self, member: Membership, priority: int) -> None:
        self.owner, self.app, self.priority = member.owner, member.app or str(self.key), priority
        self.spec = member.spec or NO_SPEC

    def founder(self) -> Pod | Job | None:
        """Whose declaration, queue and priority count for the gang."""
        pods = self.pods.values()
        return self.job or min(pods, key=lambda pod: (membership(pod).spec is None, *age(pod)), default=None)

    def is_admitted(self, pod: Pod) -> bool:
        return not pod.gated or pod.uid in self.released

    def admitted(self) -> list[Pod]:
        return [pod for pod in self.pods.values() if self.is_admitted(pod) and pod.uid not in self.stranded]

    def waiting(self) -> list[Pod]:
        return sorted((pod for pod in self.pods.values() if not self.is_admitted(pod) and pod.gone_by is None), key=age)

    def running(self) -> Counter[str]:
        return Counter(membership(pod).group for pod in self.admitted())

    def open_seats(self) -> list[Seat]:
        """The seats of the minimum."""
        return [seat for seat in self.seats if not seat.extra]

    def want(self, seat: Seat) -> Want:
        pod = self.pods.get(seat.pod)
        return Want(pod.shape, pod.labels) if pod else Want(seat.shape, seat.labels)

    def holds(self, seat: Seat) -> bool:
        if seat.promised or not seat.planned:
            return False
        if seat.holder:
            return seat.holder in self.holders and self.holders[seat.holder].bound
        must_be_nominated = self.phase is Phase.RESERVING and len(self.seats) > 1
        return not must_be_nominated or self.pods[seat.pod].nominated == seat.node

    def add_seat(self, seat: Seat) -> None:
        self.serial += 1
        seat.id = f"{self.key}/{self.serial}"
        self.seats.append(seat)

    def remove_seats(self, seats: list[Seat]) -> None:
        for seat in seats:
            self.let_go(seat, keep_claim=True)
        removed = set(seats)
        self.seats = [seat for seat in self.seats if seat not in removed]

    def reserve(self, seat: Seat, now: float) -> None:
        """Asks for the seat's placeholder."""
        # A create can succeed and still time out, and its retry must not reserve twice. So the name is fixed, and
        # since it covers the node and the size, a placeholder that has it already is the one that was meant.
        stem = "".join(c if c.isascii() and c.isalnum() else "-" for c in self.key.name.lower()[:40]).strip("-")
        while not seat.holder or seat.holder in self.holders:
            self.serial += 1
            identity = (self.key, seat.group, seat.node, sorted(seat.shape.request.items()), self.serial, int(now))
            seat.holder = f"{stem or 'gang'}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}"
        seat.pinned, seat.seen, seat.refused_at = bool(seat.node), False, None
        deadline = (self.repair_deadline if seat.lost else self.deadline) or now + self.timeout
        self.to_create.append(
            NewPlaceholder(
                seat.holder,
                seat.group,
                seat.shape,
                seat.node,
                self.priority,
                deadline,
                self.want(seat).labels,
                self.spec.topology,
            )
        )

    def let_go(self, seat: Seat, *, keep_claim: bool) -> None:
        """Takes the seat off its node. With `keep_claim`, its room stays charged until the placeholder is gone."""
        if seat.holder:
            seat.former = seat.holder
            self.dropping[seat.holder] = None
            self.to_drop.append(seat.holder)
        if keep_claim:
            self.charge_until_gone(seat.former, seat.shape, seat.node or seat.home)
        self.to_drop += seat.replaces
        seat.home = seat.node or seat.home
        seat.node, seat.holder, seat.replaces, seat.seen, seat.pinned = "", "", (), False, True

    def charge_until_gone(self, holder: str, shape: Shape, node: str) -> None:
        if holder in self.dropping:
            self.dropping[holder] = Claim(
                shape, self.key.namespace, node, owner=self.owner, app=self.app, leaves_by=_NEVER
            )

    def back_off(self, reason: Reason, now: float) -> None:
        self.reason = reason
        self.retry_at = now + min(2.0**self.failures, 60)
        self.failures = min(self.failures + 1, 10)

    def seat_claim(self, seat: Seat) -> Claim:
        return Claim(
            seat.shape,
            self.key.namespace,
            seat.node,
            self.want(seat).labels,
            self.owner,
            self.app,
            self.key,
            planned=True,
            unborn=not seat.pod and not seat.lost,
            promised=seat.promised,
        )

    def pod_claim(self, pod: Pod) -> Claim:
        release = self.released.get(pod.uid)
        return Claim(
            pod.shape,
            pod.namespace,
            pod.node or (release.node if release else pod.nominated),
            pod.labels,
            self.owner,
            self.app,
            self.key,
            planned=not pod.node,
            leaves_by=_NEVER if pod.gone_by is None and pod.uid in self.doomed else pod.gone_by,
        )

    def wanted_claims(self) -> Iterator[tuple[str, Claim]]:
        """All the room that the gang holds. A member has a seat or is admitted, never both, so it counts once."""
        yield from ((pod.uid, self.pod_claim(pod)) for pod in self.admitted())
        yield from ((seat.id, self.seat_claim(seat)) for seat in self.seats)
        yield from ((name, claim) for name, claim in self.dropping.items() if claim)


def membership(holder: Pod | Job) -> Membership:
    assert holder.member
    return holder.member


def age(pod: Pod) -> tuple[float, str]:
    return pod.created, pod.name


def seat_for(pod: Pod, *, extra: bool = False) -> Seat:
    return Seat(membership(pod).group, pod.shape, pod.labels, pod.uid, extra)
