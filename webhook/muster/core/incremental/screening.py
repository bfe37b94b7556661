"""In a long backlog, finds the next sleeping lane that may start, without a turn for each.

A screen rules lanes out by conditions that the policy would apply too: enough seats, enough quota, and no harm to a
reservation. It may let through a lane whose turn then fails, but never holds back one that would start. One test rules
out every lane that is at least as large, so the cost depends little on how many there are.

The order is blurred a little. The fair order weighs the lanes that are awake, and here it sees one lane of a pool at a
time. A queue can then end up one pod above its share. When very many queues wait, a holder whose reserved room is free
also goes before the lanes that would fit beside it.
"""

import math

from muster.core.gangs.clock import next_run
from muster.core.incremental import seat_counts
from muster.core.incremental.kept_order import KeptOrder
from muster.core.policy.backfill import MOST_DELAY, Ahead, reservations_ahead
from muster.core.policy.fair_order import FairOrder
from muster.core.state.backlog import Ask, Lane, LaneTree
from muster.core.state.reservations import Reservation
from muster.core.state.size_index import UNLIMITED, Figures, Peers, SizeIndex
from muster.core.state.whole import State
from muster.core.values.columns import Rows, first_of
from muster.core.values.needs import Awaited, Need
from muster.core.values.queues import ROOT
from muster.core.values.resources import Amounts
from muster.core.values.timing import NEVER

LONG_BACKLOG = 50  # In lanes. In a shorter one every lane has its turn, so that each pod's reason is exact.
_ASKS_LIKE_A_LANE = 10
MANY_QUEUES = 50  # If more queues have lanes in one index, a holder's turn comes before their screening.


def is_backlog_long(state: State) -> bool:
    return max(len(state.backlog.lanes), state.backlog.waiting.get(ROOT, 0) / _ASKS_LIKE_A_LANE) > LONG_BACKLOG


def wake_indexed_lanes(state: State) -> None:
    """Wakes the next lane of each index that a change may have helped, or whose last lane has had its turn."""
    agenda = state.agenda
    for index in agenda.indexes.take():
        index.undecided, index.screen = index.rows, None
        agenda.next_in_index.due[index] = None
    for peers in agenda.preemptors.take():
        if peers.rows:
            follow_rights(state, peers)
            peers.index.undecided |= peers.rows & peers.index.may_preempt
            agenda.next_in_index.due[peers.index] = None
    for index in agenda.next_in_index.take():
        if is_backlog_long(state):
            lanes = list(filter(None, [_next_lane(state, index)]))
        else:
            lanes = [entry.ask.lane for entry in index.entries if entry]
        for lane in lanes:
            state.backlog.wake(lane)
        agenda.next_in_index.sleep(index, (Need.NEXT_TURN,) if index.undecided else ())


def follow_rights(state: State, peers: Peers) -> None:
    """Notes which of the peers may have the right to preempt, and waits for what could change that or find victims."""
    index, ask, ledger = peers.index, peers.index.first(peers.rows).ask, state.ledger
    leaf, rows = ledger.accounts.leaf(ask.owner), 0
    needs: list[Awaited] = [] if ask.is_opportunistic else [Need.OPPORTUNISTIC_WORK]
    has_rights = ledger.accounts.tree.preemption and ask.may_preempt
    if needs and (ledger.opportunistic or (has_rights and leaf.properties.preempt_within)):
        rows = peers.rows
    elif needs and has_rights:
        # As in `rights._owed`, the nearest guarantee of each resource counts.
        guarantors = {n: q for q in reversed(list(leaf.lineage())) for n in q.guaranteed if n in index.pool.in_quota}
        needs += {(Need.QUOTA, queue.path): None for queue in guarantors.values()}
        owed = {name: queue.guaranteed[name] - queue.regular[name] for name, queue in guarantors.items()}
        rows = _within(index, owed, peers.rows) if owed else 0
    index.may_preempt = index.may_preempt & ~peers.rows | rows
    state.agenda.preemptors.sleep(peers, (*needs, Need.VICTIMS) if rows else tuple(needs))


def _within(index: SizeIndex, left: Amounts, among: Rows) -> Rows:
    """Returns the rows that need no more quota than is left."""
    for name, column in zip(index.pool.in_quota, index.quota, strict=True):
        if name in left:
            among = column.at_most(math.floor(left[name]), among)
    return among


def _next_lane(state: State, index: SizeIndex) -> Lane | None:
    """Goes through the leaves in fair order, until one has a lane that may start and that no other outranks."""
    if not index.undecided or _waits_for_a_holder(state, index):
        return None
    if not (isinstance(screen := index.screen, Screen) and screen.version == state.ledger.version):
        screen = index.screen = Screen(state, index)
    screen.rule_out_all_that_lack_room()
    order, found = KeptOrder.of_wait_list(state, index.order), LaneTree()
    for leaf in order.leaves(state.ledger.accounts.queues[ROOT]) if index.undecided else ():
        firsts = (screen.first_of(peers) for peers in index.peers_in[leaf.path] if peers.rows & index.undecided)
        places = {ask: order.place_in_leaf(leaf, ask, length) for ask, length in filter(None, firsts)}
        if places:
            found.add((ask := min(places, key=places.__getitem__)).lane)
            if not any(
                rows & index.undecided for priority, rows in index.by_priority.items() if priority > ask.priority
            ):
                break
        if not index.undecided:
            break
    return next(iter(found.lanes)) if len(found.lanes) == 1 else FairOrder(state, found).next_lane()


def _waits_for_a_holder(state: State, index: SizeIndex) -> bool:
    """Whether a holder whose reserved room is free awaits its turn, and no lane of the index could go before it.

    Screening would then rule the leaves out one by one, whereas after that turn they all plainly lack room.
    Putting the holder first lengthens waits a little, so it is done only where there are many leaves to rule out.
    """
    if len(index.peers_in) <= MANY_QUEUES or index.undecided & index.may_preempt:
        return False
    for lane, reservation in state.backlog.reservations.of_lane.items():
        is_due = reservation.plan and reservation.plan.at <= state.now
        if lane and is_due and lane in state.backlog.turns.lanes and lane.head.priority >= max(index.by_priority):
            return True
    return False


class Screen:
    """What is known of one index, while the free room on the nodes and the reservations stay as they are."""

    def __init__(self, state: State, index: SizeIndex) -> None:
        self.version = state.ledger.version
        self._state, self._index = state, index
        self._smallest = seat_counts.smallest_pod(index)
        self._nodes = seat_counts.nodes_with_room(state.ledger, index, self._smallest)
        self._counts: dict[Reservation | None, seat_counts.SeatCount | None] = {}  # None stands for the free room.
        self._lack_seats: dict[Reservation | None, Rows] = {None: 0 if self._nodes else index.rows}
        self._counts[None] = seat_counts.in_free_room(state.ledger, index.pool.on_nodes, self._nodes)

    def rule_out_all_that_lack_room(self) -> None:
        """Tests lanes until one has the room. Most often none has, and then no owner's lanes need a look."""
        index = self._index
        while rows := index.undecided & ~self._lack_seats[None]:
            if self._has_seats(index.first(rows).figures, None):
                break
        index.undecided &= ~self._lack_seats[None] | self._searching()

    def first_of(self, peers: Peers) -> tuple[Ask, float | None] | None:
        """Returns the first of the peers that may start, with its estimate if it would have to pass a reservation."""
        index = self._index
        preemptors = peers.rows & index.undecided & self._searching()
        rows = peers.rows & index.undecided & ~self._lack_seats[None]
        ask = index.first(peers.rows & ~index.may_preempt or peers.rows).ask
        rows = self._within_quota(ask, rows) if rows else 0
        ahead = self._ahead_of(ask) if rows else []
        # Work that could preempt a reservation's holder passes it too.
        passing = [index.may_preempt | self._ending_in_time(peers, ask, each, rows) for each in ahead]
        for each, may_pass in zip(ahead, passing, strict=True):
            rows &= may_pass | self._leaving_its_quota(ask, each, rows)
        while True:
            rows &= ~self._lack_seats[None]
            for each, may_pass in zip(ahead, passing, strict=True):
                rows &= may_pass | ~self._lack_seats.get(each.reservation, 0)
            index.undecided &= ~peers.rows | rows | preemptors
            if not rows | preemptors:
                return None
            is_passing = bool(ahead) and not preemptors
            row = 1 << first_of(index.rank.least(self._shortest(peers, rows) if is_passing else rows | preemptors))
            first, figures, _ = index.first(row)
            bounds = [None, *(each for each, may_pass in zip(ahead, passing, strict=True) if not row & may_pass)]
            if row & preemptors or all(self._has_seats(figures, each) for each in bounds):
                return first, (next_run(self._state, first).estimate or NEVER) if is_passing else None

    def _searching(self) -> Rows:
        return self._index.may_preempt & ~self._index.between_searches

    def _has_seats(self, figures: Figures, ahead: Ahead | None) -> bool:
        """Counts seats in the free room, or beside that reservation. A failure is remembered for all that it covers."""
        index, key = self._index, ahead.reservation if ahead else None
        if ahead and key not in self._counts:
            ledger = self._state.ledger
            self._counts[key] = seat_counts.beside_a_reservation(ledger, index.pool.on_nodes, self._nodes, ahead)
        count = self._counts[key]
        if count is None or count(figures.pod, figures.pods) >= figures.pods:
            return True
        ruled_out = seat_counts.ruled_out_with(index, figures, count, self._smallest)
        self._lack_seats[key] = self._lack_seats.get(key, 0) | ruled_out
        return False

    def _within_quota(self, ask: Ask, rows: Rows) -> Rows:
        for account in self._state.ledger.accounts.of(ask.owner):
            if account.max_applications and account.over_quota({}, ask.gang.app):
                return 0
            if account.max:
                rows = _within(self._index, {n: most - account.used[n] for n, most in account.max.items()}, rows)
        return rows

    def _ahead_of(self, ask: Ask) -> list[Ahead]:
        """Leaves it to the turn where the figures cannot tell which reservations the lane has to respect."""
        state = self._state
        if ask.is_opportunistic or any(state.calendar.open_for(ask.owner.queue, state.now)):
            return []
        return reservations_ahead(state, ask)

    def _ending_in_time(self, peers: Peers, ask: Ask, ahead: Ahead, rows: Rows) -> Rows:
        """As in `backfill.try_to_pass`."""
        index, window = self._index, ahead.due - self._state.now
        if window == NEVER:
            return 0
        by_limit = index.limit.at_most(math.floor(window), rows)
        has_limit = bool(next_run(self._state, ask).longest)
        if ahead.holder.is_repair or ahead.reservation.bars(ask.owner.user, has_limit=has_limit):
            return by_limit
        if has_limit:
            rows = index.limit.at_most(math.floor(window + MOST_DELAY), rows)
        if self._shared_estimate(peers) > window:
            rows = index.estimate.at_most(math.floor(window), rows)
        return by_limit | rows

    def _leaving_its_quota(self, ask: Ask, ahead: Ahead, rows: Rows) -> Rows:
        for account in self._state.ledger.accounts.of(ask.owner) if ahead.plan.quota_left else ():
            rows = _within(self._index, ahead.plan.quota_left.get((account.path, account.holder), {}), rows)
        return rows

    def _shortest(self, peers: Peers, rows: Rows) -> Rows:
        shorter = self._index.estimate.at_most(math.ceil(self._shared_estimate(peers)) - 1, rows)
        return self._index.estimate.least(shorter) if shorter else rows

    def _shared_estimate(self, peers: Peers) -> float:
        return self._state.history.seconds_from(peers.shared_estimate) if peers.shared_estimate else UNLIMITED
