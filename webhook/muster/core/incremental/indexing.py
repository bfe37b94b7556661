"""Puts a lane that has to wait into the size index. The index then waits for room, quota and victims in its place.

Such a lane has no turn until it may start, so its pods keep the reason that they had. `explain` works out a fresh one.
"""

import math
from collections.abc import Iterable

from muster.core.gangs.clock import estimate_of, has_started, next_run
from muster.core.incremental import screening
from muster.core.policy.fair_order import counts_from
from muster.core.policy.look_ahead import plain_shape
from muster.core.policy.reservations import starves_at
from muster.core.policy.turn import Obstacle
from muster.core.state.backlog import Ask, Lane
from muster.core.state.history import Estimate
from muster.core.state.size_index import UNLIMITED, Figures, Pool, SizeIndex
from muster.core.state.whole import State
from muster.core.values.columns import Rows
from muster.core.values.needs import Awaited, Need
from muster.core.values.reasons import BehindStarving, NoRoom, OverMax, TooManyApplications
from muster.core.values.timing import NEVER, Run

_LEFT_TO_THE_INDEX = (Need.SEATS, Need.QUOTA, Need.KEPT_ROOM, Need.OPPORTUNISTIC_WORK, Need.OTHER_ESTIMATE)
_FEW_LANES = 8


def can_be_indexed(state: State, lane: Lane, obstacles: list[Obstacle]) -> bool:
    """Whether only room, quota and reservations stand in the lane's way. A holder is woken by every change."""
    if not screening.is_backlog_long(state) or lane.is_repair or lane in state.backlog.reservations.of_lane:
        return False
    # With an autoscaler, work that gets its quota or passes a reservation needs no free room.
    kinds = NoRoom if state.autoscaling else NoRoom | OverMax | TooManyApplications | BehindStarving
    hopeful = [each.reason for each in obstacles if not each.reason.is_hopeless()]
    return bool(hopeful) and not lane.head.by_labels and all(isinstance(each, kinds) for each in hopeful)


def index_lane(state: State, lane: Lane, obstacles: list[Obstacle], needs: Iterable[Awaited], until: float) -> None:
    """Takes a lane that has just been put to sleep, and sets what it still waits for by itself."""
    own = [need for need in needs if (need[0] if isinstance(need, tuple) else need) not in _LEFT_TO_THE_INDEX]
    if Need.VICTIMS in own and not any(each.ask.is_opportunistic for each in obstacles):
        own.remove(Need.VICTIMS)
    for obstacle in obstacles:
        if not obstacle.reason.is_hopeless():
            own += _add(state, obstacle)
    starves = starves_at(state, lane.head)  # It then has other peers.
    state.backlog.wait_for(lane, tuple(dict.fromkeys(own)), min(until, starves if starves > state.now else NEVER))


def _add(state: State, obstacle: Obstacle) -> list[Awaited]:
    """Returns the needs after which the ask has other figures or other peers."""
    ask, accounts = obstacle.ask, state.ledger.accounts
    run, estimate = next_run(state, ask), estimate_of(state, ask)
    shared = "" if has_started(ask.gang) or _keeps_own_estimate(state, ask, run, estimate) else estimate.source
    needs: list[Awaited] = [(Need.OTHER_ESTIMATE, key) for key in estimate.keys if key != shared]
    leaf, app = accounts.leaf(ask.owner), ask.gang.app
    if not (leaf.properties.fair or any(each.max_applications for each in accounts.of(ask.owner))):
        app = ""
    elif not any(app in each.applications for each in leaf.lineage()):
        needs.append((Need.APPLICATION, app))
        app = ""
    is_starving = state.now >= starves_at(state, ask)
    key = ask.owner, app, ask.priority, ask.may_preempt, ask.is_opportunistic, is_starving, bool(run.longest), shared
    shape, pods = max(ask.shapes.items(), key=lambda pair: pair[1])
    on_nodes = tuple(sorted(name for name, amount in shape.request.items() if amount >= 1))
    pool = Pool(shape.nodes, on_nodes, tuple(sorted(ask.request)), ask.lane.is_opportunistic)
    limit = _seconds(run.longest)
    figures = Figures(
        tuple(int(shape.request[name]) for name in on_nodes),
        pods,
        tuple(int(ask.request[name]) for name in pool.in_quota),
        estimate=limit if shared else _seconds(run.estimate),
        limit=limit,
        rank=max(int(1e6 * (counts_from(state, ask) if is_starving and not shared else ask.created)), 0),
    )
    if has_started(ask.gang):  # A late member ends with its gang, and so may be short enough for any reservation.
        figures = figures._replace(estimate=0, limit=0)
    index, row = state.backlog.add_to_index(pool, ask, figures, (*key, ask.choice), shared)
    _note_failure(state, index, 1 << row, obstacle)
    return needs


def _keeps_own_estimate(state: State, ask: Ask, run: Run, estimate: Estimate) -> bool:
    """Whether the ask's row holds its estimate, so that it can be the peer of lanes that have other estimates.

    Such a lane needs a turn whenever its estimate changes. That pays only if few lanes have the same estimate.
    """
    # The first key is that of the recurring job, if the ask belongs to one.
    is_from_like_runs = estimate.source in (run.like, *estimate.keys[:1])
    is_only_lane = state.backlog.waiting[ask.owner.queue] == len(ask.lane.asks)
    woken_together = state.agenda.sleepers((Need.OTHER_ESTIMATE, estimate.source), state.agenda.lanes)
    return is_from_like_runs and not is_only_lane and len(woken_together) < _FEW_LANES


def _seconds(duration: float | None) -> int:
    return math.floor(duration) if duration else UNLIMITED


def _note_failure(state: State, index: SizeIndex, row: Rows, obstacle: Obstacle) -> None:
    """Rules out, until the next change, the peers that would fail as this turn has."""
    ask, figures, peers = index.first(row)
    has_searched = Need.VICTIMS in obstacle.needs and not ask.lane.search
    if ask.lane.search or (not has_searched and any(state.now < f.next_search_at for f in ask.lane.findings.values())):
        index.between_searches |= row
    screening.follow_rights(state, peers)
    if not _is_plain(ask) or not (rest := peers.rows & index.undecided):
        return
    larger = index.at_least_as_large(figures.pod, figures.pods, rest)
    if isinstance(obstacle.reason, BehindStarving):  # A larger ask that does not fit may preempt instead.
        longer = index.estimate.at_least(figures.estimate, index.limit.at_least(figures.limit, larger))
        index.undecided &= ~(longer & ~index.may_preempt)
    elif has_searched and obstacle.reason.may_preempt() and obstacle.until == NEVER:
        index.undecided &= ~larger


def _is_plain(ask: Ask) -> bool:
    """Whether the figures say all about the ask, so that an ask with larger ones cannot do better."""
    shape = plain_shape(ask)
    return shape is not None and not (shape.devices or has_started(ask.gang))
