"""Finished pods can stay in a cluster for ever. Only the latest finished gangs are remembered, with their records."""

from muster.core.state.gang import Gang
from muster.core.state.whole import State

FINISHED_GANGS_KEPT = 500


def note_ended(state: State, gang: Gang) -> None:
    if gang.members.finished and not (gang.members.all or gang.job):
        state.ended[gang] = None
    else:
        state.ended.pop(gang, None)


def retire(state: State) -> None:
    while len(state.ended) > FINISHED_GANGS_KEPT:
        gang = next(iter(state.ended))
        del state.ended[gang]
        # A Job's retry must find the pods that have succeeded, or it would wait for them.
        if not any(pod.controller in state.cluster.jobs for pod in gang.members.finished.values()):
            for uid in list(gang.members.finished):
                del state.gang_of[uid]
                gang.set_finished(uid, None)


def tidy(state: State) -> None:
    """Frees memory on a standby, which takes in facts but never decides. `recover` looks at everything anyway."""
    for gang in state.gangs.values():
        note_ended(state, gang)
    retire(state)
    for gang in list(state.gangs.values()):
        gang.take_lost()
        gang.take_touched()
        if gang.is_gone:
            del state.gangs[gang.key]
            state.ended.pop(gang, None)
    state.ledger.journal.clear()
    state.decision.preempted.clear()
    state.agenda.changed.take()
    state.agenda.jobs.take()
