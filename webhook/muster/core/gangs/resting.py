"""At the end of a gang's steps: tells the agenda all that could give the gang something to do again."""

from muster.core.gangs import breaking_up, clock, handover, losses, prediction, scaling
from muster.core.gangs.holding import write_placeholders
from muster.core.gangs.retention import note_ended
from muster.core.state.gang import Gang
from muster.core.state.whole import State
from muster.core.values.model import Phase
from muster.core.values.needs import Awaited, Need
from muster.core.values.queues import lineage
from muster.core.values.reasons import MissingMembers, Waiter
from muster.core.values.timing import NEVER


def rest(state: State, gang: Gang) -> None:
    """Ends the gang's steps: writes its placeholders, and puts it to sleep until something could give it work."""
    agenda = state.agenda
    write_placeholders(state, gang)
    agenda.gangs.sleep(gang, _needs(state, gang), _next_timer(state, gang))
    if gang.deadlines.repair is not None and breaking_up.is_overdue(state, gang):
        agenda.overdue_repairs.due[gang] = None
    if gang in agenda.overdue_repairs.times:
        agenda.overdue_repairs.sleep(gang)
    if handover.may_hand_over(state, gang):
        agenda.hand_overs.due[gang] = None
    else:
        agenda.hand_overs.sleep(gang)
    holds_room = gang.members.running or gang.members.stranded or gang.seats.all
    state.timeline.set(gang, gang.clock.run if holds_room and not gang.declared.is_lasting else None, state.now)
    state.backlog.set_scaling(gang, scaling.is_scaling(gang))
    note_ended(state, gang)
    agenda.stale_status.due[gang] = None


def _needs(state: State, gang: Gang) -> tuple[Awaited, ...]:
    needs: list[Awaited] = []
    if gang.seats.unplaced or gang.members.nodeless:
        needs += [Need.ROOM, Need.NEIGHBOURS, *((Need.QUOTA, path) for path in lineage(gang.owner.queue))]
    if gang.promised:
        needs.append(Need.VICTIMS)
    if gang.outstays and gang.members.under_way:
        needs.append(Need.WAITING_WORK)
    if gang.job and gang.phase is Phase.RUNNING and handover.awaits_pods_under_quota(state, gang):
        needs.append((Need.RESOURCE_QUOTA, gang.key.namespace))
    if missing := gang.asking.waits_for:
        needs += missing.needs_of(Waiter(gang.key.namespace, gang.app))
    is_in_doubt = gang.phase is Phase.QUEUED and not missing and prediction.is_open_to_doubt(gang)
    if is_in_doubt:
        needs.append(Need.OTHER_NODES)
    if is_in_doubt or gang.seats.minimum.lost:
        needs += ((Need.OTHER_SIZE, name) for name in losses.workloads_of(gang))
    return tuple(needs)


def _next_timer(state: State, gang: Gang) -> float:
    if not (gang.seats.all or gang.members.under_way) or gang.look_at <= state.now:
        gang.wake_at(NEVER)
    if not (gang.members.all or gang.job):
        return gang.look_at
    stop_at = gang.evicting.ask_at if gang.evicting else clock.limit_ends_at(gang)
    moments = [gang.deadlines.seats, gang.deadlines.repair, gang.retry.at, stop_at]
    if isinstance(gang.asking.waits_for, MissingMembers):
        moments.append(prediction.predicts_at(gang))
    if gang.clock.is_protected:
        moments.append(clock.protected_until(state, gang))
    until = gang.look_at
    for when in moments:
        if when is not None and state.now < when < until:
            until = when
    return until
