"""An error while one gang is handled sets that gang aside. Its pods stay charged, and everything else goes on.

The gang is tried again as soon as its owner changes it, and otherwise after a back-off.
"""

from collections.abc import Callable, Hashable
from typing import TypeVarTuple

from muster.core.gangs import asks, seating
from muster.core.gangs.eviction import follow_evictions
from muster.core.gangs.holding import drop_promise, give_back, remove_seats, write_placeholders
from muster.core.gangs.told_victims import spare_if_called_off
from muster.core.state.gang import Gang
from muster.core.state.whole import State
from muster.core.values.actions import Announce
from muster.core.values.causes import Code
from muster.core.values.events import EventReason
from muster.core.values.model import Phase
from muster.core.values.reasons import Waiting
from muster.core.values.timing import NEVER

Given = TypeVarTuple("Given")


def guarded(state: State, gang: Gang, work: Callable[[State, *Given], object], *given: *Given) -> None:
    """Calls `work`. An error sets the gang aside, and the time taken is charged to the gang's tenant."""
    since = state.time_budget.read()
    try:
        work(state, *given)
    except Exception as error:
        if gang in state.aside:  # Even `step_aside` has failed, so the state itself is in doubt.
            raise
        _set_aside(state, gang, error)
    state.time_budget.charge(gang, since)


def _set_aside(state: State, gang: Gang, error: Exception) -> None:
    message = f"muster could not handle it, and has set it aside to try again later: {error!r:.200}"
    is_news = state.back_offs.is_news(_errors_of(gang), message, state.now)
    state.back_offs.fail(_errors_of(gang), state.now, message)
    state.aside[gang] = Waiting(message, Code.SET_ASIDE)
    state.decision.errors.append((gang.key, error))
    if is_news and (founder := gang.founder()):
        state.do(Announce(founder, EventReason.SET_ASIDE, message))
    asks.ask_for_nothing(state, gang)
    if gang.phase is Phase.RUNNING and gang.members.running:
        for name in list(gang.promised):
            drop_promise(gang, name)
        remove_seats(gang, (seat for seat in gang.seats if seat.extra))
    else:
        give_back(gang)
    gang.touch()


def step_aside(state: State, gang: Gang) -> None:
    """Replaces `life.step` for a gang that is set aside. It only drops placeholders and goes on with evictions."""
    retry_at = state.back_offs.until(_errors_of(gang))
    if state.now >= retry_at:
        try_again(state, gang)
        return
    touched = gang.take_touched()
    seating.drop_strays(gang, touched)
    follow_evictions(state, gang, touched)
    spare_if_called_off(state, gang)
    write_placeholders(state, gang)
    gang.status.stale.update(touched)
    state.agenda.gangs.sleep(gang, until=NEVER if gang.is_gone else retry_at)
    state.agenda.hand_overs.sleep(gang)
    state.backlog.set_scaling(gang, False)
    state.agenda.stale_status.due[gang] = None


def try_again(state: State, gang: Gang) -> None:
    if gang in state.aside:
        del state.aside[gang]
        gang.touched.update(dict.fromkeys((*gang.members.all, *gang.seats.all)))
        gang.touch()


def _errors_of(gang: Gang) -> Hashable:
    return "errors", gang.key
