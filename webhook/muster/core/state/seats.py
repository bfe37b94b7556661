"""A seat is room for one member that has not been released yet. It is a value: `Gang.put_seat` replaces it whole."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from msgspec import Struct

from muster.core.values.constraints import NO_LABELS, Labels, Shape
from muster.core.values.indexes import discard_under, mark
from muster.core.values.model import Pod, membership


class NoNode(Struct, frozen=True, gc=False):
    """The seat holds quota, and no room on a node."""

    home: str = ""  # The node that it had before.
    node: ClassVar[str] = ""
    is_firm: ClassVar[bool] = False


class Promised(Struct, frozen=True, gc=False):
    """The seat's room is promised to it, and victims are still leaving the node."""

    node: str
    is_firm: ClassVar[bool] = False


class Nominated(Struct, frozen=True, gc=False):
    """The member's nomination holds the seat, from the hand-over at the latest."""

    node: str
    is_firm: bool = True  # False until the nomination is seen, if other seats have to wait for that.
    replaces: tuple[str, ...] = ()  # Placeholders that go at the hand-over, because it took their room.


class Held(Struct, frozen=True, gc=False):
    """A placeholder holds the seat, once kube-scheduler has bound the placeholder."""

    placeholder: str
    node: str  # Empty while it waits for an autoscaler.
    pinned: bool = True  # The placeholder may go only to `node`.
    seen: bool = False
    is_firm: bool = False
    refused_at: float | None = None


SeatState = NoNode | Promised | Nominated | Held


class Seat(Struct, frozen=True, gc=False):
    group: str
    shape: Shape
    labels: Labels = NO_LABELS
    pod: str = ""
    extra: bool = False  # Beyond the minimum.
    lost: bool = False  # It waits for the replacement of a member that was lost.
    id: str = ""
    state: SeatState = NoNode()
    former: str = ""  # The placeholder that it had before, which may not be gone yet.
    stands_for: str = ""  # A member that exists and has lost its node.
    workload: str = ""  # The workload of the member that was lost.

    @property
    def node(self) -> str:
        return self.state.node

    @property
    def home(self) -> str:
        """The node that the seat is on, or was last on."""
        return self.state.home if isinstance(self.state, NoNode) else self.state.node

    @property
    def placeholder(self) -> str:
        return self.state.placeholder if isinstance(self.state, Held) else ""

    @property
    def is_shared(self) -> bool:
        """Whether its placeholder's pod holds other seats too."""
        return "#" in self.placeholder


def seat_for(pod: Pod, *, extra: bool = False) -> Seat:
    return Seat(membership(pod).group, pod.shape, pod.labels, pod.uid, extra)


@dataclass(slots=True)
class SeatCount:
    """Counts of the seats that belong to the minimum."""

    open: int = 0  # All of them.
    lost: int = 0
    filled: int = 0  # With a member.
    loose: int = 0  # Not firm. A seat is firm once its room is secured against kube-scheduler.


_NONE = SeatCount()


class Seats:
    """A gang's seats, indexed so that no question about them needs a pass over all. Only `Gang` changes it."""

    __slots__ = (
        *("_groups", "_ids", "all", "in_order", "minimum", "nodeless"),
        *("ready", "shared_and_vacant", "unplaced", "vacant"),
    )

    def __init__(self) -> None:
        self.all: dict[str, Seat] = {}  # By id, in the order of the plan.
        self.unplaced: dict[str, None] = {}
        self.vacant: dict[str, dict[str, None]] = {}  # Seats of the minimum without a member, by group.
        self.ready: dict[str, dict[str, None]] = {}  # Firm seats with a member, by node.
        self.minimum = SeatCount()
        self.nodeless = 0
        self.shared_and_vacant = 0
        self.in_order = 0  # How many seats have to be bound in the planned order.
        self._groups: dict[str, SeatCount] = {}
        self._ids: dict[str, str] = {}

    def __iter__(self) -> Iterator[Seat]:
        return iter(list(self.all.values()))

    def __len__(self) -> int:
        return len(self.all)

    def find(self, name: str) -> Seat | None:
        """Finds a seat by its id, its placeholder's name, or the UID of the member that it is or stands for."""
        return self.all.get(self._ids.get(name, name))

    def of(self, group: str) -> SeatCount:
        return self._groups.get(group, _NONE)

    def index(self, seat: Seat, sign: int) -> None:
        state, adding = seat.state, sign > 0
        for name in (seat.pod, seat.placeholder, seat.stands_for):
            if name and adding:
                self._ids[name] = seat.id
            elif name:
                del self._ids[name]
        if isinstance(state, NoNode):
            mark(self.unplaced, seat.id, adding)
        if seat.pod and state.is_firm:
            _mark_under(self.ready, state.node, seat.id, adding)
        self.nodeless += 0 if state.node else sign
        self.in_order += sign * seat.shape.order_matters
        if seat.extra:
            return
        if not seat.pod:
            _mark_under(self.vacant, seat.group, seat.id, adding)
            self.shared_and_vacant += sign * seat.is_shared
        for count in (self.minimum, self._groups.get(seat.group) or self._groups.setdefault(seat.group, SeatCount())):
            count.open += sign
            count.lost += sign * seat.lost
            count.filled += sign if seat.pod else 0
            count.loose += 0 if state.is_firm else sign


NO_SEATS = Seats()  # Shared, and never changed: most gangs have none for most of their life.


def _mark_under(index: dict[str, dict[str, None]], key: str, name: str, is_in: bool) -> None:
    if is_in:
        index.setdefault(key, {})[name] = None
    else:
        discard_under(index, key, name)
