"""The last resort for a gang that stays broken: evict it whole, and make it pause before it queues again."""

from collections.abc import Hashable

from msgspec.structs import replace

from muster.core.gangs import losses
from muster.core.gangs.eviction import evict_whole
from muster.core.gangs.handover import awaits_blocked_member
from muster.core.gangs.holding import let_go, remove_seats
from muster.core.gangs.seating import is_backing_off
from muster.core.gangs.starting import SLOW_TIMEOUTS
from muster.core.room.fit import plan
from muster.core.room.ledger import Claim
from muster.core.state.backlog import Ask
from muster.core.state.gang import REPAIR, Gang
from muster.core.state.members import Eviction
from muster.core.state.seats import Held
from muster.core.state.whole import State, View
from muster.core.values.actions import Announce
from muster.core.values.events import EventReason
from muster.core.values.model import Phase
from muster.core.values.reasons import BROKE_UP
from muster.core.values.records import GangRecord
from muster.core.values.timing import Basis

_FIRST_PAUSE, _LONGEST_PAUSE = 1 / 15, 4  # In timeouts: by default from a minute to an hour.
_JUDGE_AGAIN_AFTER = 1.0


def is_overdue(state: View, gang: Gang) -> bool:
    is_running = gang.phase is Phase.RUNNING and not gang.evicting
    return is_running and gang.deadlines.repair is not None and state.now >= gang.deadlines.repair


def least_to_lose(gang: Gang) -> tuple[int, float, str]:
    """A sort key for overdue gangs: the lowest priority first, and then the one that started last."""
    return gang.priority, -gang.clock.run.started if gang.clock.run else 0, str(gang.key)


def judge_overdue_repair(state: State, gang: Gang) -> None:
    """Decides about a gang that is still broken after its timeout. Call it only when every ask has had its turn."""
    if gang in state.aside or not is_overdue(state, gang):
        return
    if gang.deadlines.repair_credit:
        gang.deadlines.use_repair_credit()
        gang.touch()
    elif not gang.deadlines.has_had_last_try:
        _try_once_more(state, gang)
    elif _is_repair_under_way(state, gang):
        state.agenda.overdue_repairs.sleep(gang, until=state.now + _JUDGE_AGAIN_AFTER)
    elif gang.spec.elastic or _lacks_nothing(state, gang):
        remove_seats(gang, (seat for seat in gang.seats if not seat.extra and not (seat.pod and seat.state.is_firm)))
        gang.deadlines.move_for_repair(None)
        gang.touch()
    else:
        message = f"its gang lost a seat and was not whole again within {gang.timeout:g}s"
        break_up(state, gang, f"{message}: {_why_it_is_broken(state, gang)}")


def _try_once_more(state: State, gang: Gang) -> None:
    """Ends every wait that could hide a repair: a back-off, a pause between searches for victims, and a scale-up."""
    gang.deadlines.note_last_try()
    gang.set_retry(replace(gang.retry, at=min(gang.retry.at, state.now)))
    for seat in gang.seats:
        if isinstance(seat.state, Held) and not seat.node and not seat.extra:
            let_go(gang, seat)
    if ask := state.backlog.asks_of(gang).get(REPAIR):
        ask.lane.findings.clear()
        state.agenda.lanes.due[ask.lane] = None
    gang.touch()


def _is_repair_under_way(state: State, gang: Gang) -> bool:
    if gang.promised or gang.touched:
        return True
    assert gang.deadlines.repair is not None
    latest = gang.deadlines.repair + (SLOW_TIMEOUTS - 1) * gang.timeout
    is_refused = is_backing_off(state, gang) or any(each.refusal for each in gang.placeholders.seen.values())
    if state.now >= latest or is_refused or not _are_replacements_coming(state, gang):
        return False
    ask = state.backlog.asks_of(gang).get(REPAIR)
    return ask is None or _will_be_granted_by(state, ask, latest)


def _are_replacements_coming(state: State, gang: Gang) -> bool:
    """Whether the gang has the pods that it needs to be whole, or its controller is making them one after another."""
    members = gang.members
    for group, count in members.groups.items():
        without_node = sum(member.lacks_a_node for member in members if member.group == group)
        able_to_run = count.running - count.failing_to_start + without_node
        if able_to_run + gang.seats.of(group).open < gang.minimum.get(group, 0):
            return False
    if awaits_blocked_member(gang):
        return False
    if not gang.seats.vacant:
        return True
    is_one_starting = any(count.starting for count in members.groups.values())
    return bool(losses.pods_to_come(state, gang) and (gang.seats.minimum.filled or is_one_starting))


def _will_be_granted_by(state: State, ask: Ask, latest: float) -> bool:
    lane = ask.lane
    if lane.reason is None or lane.search or state.time_budget.has_deferred(ask.gang, state.agenda.lanes, lane):
        return True  # Its turn is not over.
    reservation = state.backlog.reservations.of_lane.get(lane)
    reserved = reservation.plan if reservation else None
    if reserved and reserved.basis is Basis.LIMITS and reserved.at <= latest:
        return True

    def stays(claim: Claim) -> bool:
        return claim.leaves_by is None or state.now >= claim.leaves_by + losses.EXIT_SLACK

    has_quota = not state.ledger.over_quota(ask.owner, ask.gang.app, ask.request)
    return has_quota and bool(state.ledger.leaving) and isinstance(plan(state.ledger, ask.demand, stays), dict)


def _lacks_nothing(state: State, gang: Gang) -> bool:
    """Whether the lost pod was meant to go: its controller has had a whole timeout, and wants no replacement."""
    members = gang.members
    if members.waiting or losses.pods_to_come(state, gang) or any(m.release or m.stuck or m.stranded for m in members):
        return False
    return gang.job is not None or (members.controlled > 0 and not any(each.failed for each in members.groups.values()))


def _why_it_is_broken(state: State, gang: Gang) -> str:
    ask = state.backlog.asks_of(gang).get(REPAIR)
    blocked = next((member.blocker for member in gang.touched_members(gang.members.blocked)), None)
    if cause := (ask and ask.lane.reason) or gang.retry.reason or blocked:
        return str(cause)
    return "no pod came to replace the lost one" if gang.seats.vacant else "a member could not start"


def break_up(state: State, gang: Gang, message: str) -> None:
    if founder := gang.founder():
        state.do(Announce(founder, EventReason.GANG_BROKEN, message))
    first, longest = max(_FIRST_PAUSE * gang.timeout, 1), _LONGEST_PAUSE * gang.timeout
    state.back_offs.fail(breaks_of(gang), state.now, first=first, longest=longest)
    evict_whole(gang, Eviction(message, state.now))


def breaks_of(gang: Gang) -> Hashable:
    """Returns the key under which the back-offs count how often the gang has been broken up."""
    return "breaks", gang.key


def restore_breaks(state: State, gang: Gang, record: GangRecord) -> None:
    if record.paused_until is not None:
        state.back_offs.restore(breaks_of(gang), record.breaks, record.paused_until, _LONGEST_PAUSE * record.timeout)


def pause_if_it_broke_up(state: State, gang: Gang) -> None:
    if (until := state.back_offs.until(breaks_of(gang))) > max(state.now, gang.retry.at):
        gang.set_retry(replace(gang.retry, at=until, reason=BROKE_UP))
