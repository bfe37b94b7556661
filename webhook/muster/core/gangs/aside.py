"""An error while one gang is handled sets that gang aside. Its pods stay charged, and everything else goes on."""

from collections.abc import Callable
from typing import TypeVarTuple

from muster.core.gangs import asks, seating
from muster.core.gangs.eviction import follow_evictions
from muster.core.gangs.holding import give_back, remove_seats, write_placeholders
from muster.core.state.gang import Gang
from muster.core.state.whole import State
from muster.core.values.actions import Announce
from muster.core.values.causes import Code
from muster.core.values.model import Phase
from muster.core.values.reasons import Waiting

Given = TypeVarTuple("Given")


def attend(state: State, gang: Gang, work: Callable[[State, *Given], object], *given: *Given) -> None:
    """Does one piece of work on the gang's account: its errors are the gang's, and its time is the tenant's."""
    since = state.pace.read()
    try:
        work(state, *given)
    except Exception as error:
        if gang in state.aside:  # Not even the least can be done for it, so the state itself is in doubt.
            raise
        _set_aside(state, gang, error)
    state.pace.charge(gang, since)


def _set_aside(state: State, gang: Gang, error: Exception) -> None:
    words = f"muster could not handle it, and has set it aside until it changes: {error!r:.200}"
    state.aside[gang] = Waiting(words, Code.SET_ASIDE)
    state.decision.errors.append((gang.key, error))
    if founder := gang.founder():
        state.do(Announce(founder, "SetAside", words))
    asks.ask_for_nothing(state, gang)
    if gang.phase is Phase.RUNNING and gang.members.running:
        gang.promised.clear()
        remove_seats(gang, gang.seats)
    else:
        give_back(gang)
    gang.touch()


def step_aside(state: State, gang: Gang) -> None:
    """In place of its step. It asks for nothing, but its placeholders go, and so do its members that are victims."""
    touched, gang.touched = gang.touched, {}
    seating.drop_strays(gang, touched)
    follow_evictions(state, gang, touched)
    write_placeholders(state, gang)
    gang.untold.update(touched)
    state.agenda.gangs.sleep(gang)
    state.agenda.hand_overs.sleep(gang)
    state.backlog.set_scaling(gang, False)
    state.agenda.untold.due[gang] = None


def try_again(state: State, gang: Gang) -> None:
    if gang in state.aside:
        del state.aside[gang]
        gang.touched.update(dict.fromkeys(gang.members.all))
        gang.touch()
