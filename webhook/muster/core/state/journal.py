"""Turns the ledger's journal into changes on the agenda. A seat that turns into its pod frees nothing."""

from collections import defaultdict

from muster.core.state.agenda import Change
from muster.core.state.whole import State
from muster.core.values.model import Owner
from muster.core.values.queues import ROOT, lineage
from muster.core.values.resources import Resources


def note_claims(state: State) -> None:
    ledger, note = state.ledger, state.agenda.note
    journal, ledger.journal = ledger.journal, {}
    on_nodes: dict[tuple[str, Resources], int] = defaultdict(int)
    in_quota: dict[tuple[Owner, str, Resources], int] = defaultdict(int)
    changes: dict[tuple[Change, str | None], None] = {}
    arrivals: dict[str, None] = {}
    for name, before in journal.items():
        after = ledger.claims.get(name)
        if before == after:
            continue
        changes[Change.CLAIM_CHANGED, None] = None
        for claim, sign in ((before, -1), (after, 1)):
            if claim and claim.node:
                on_nodes[claim.node, claim.shape.request] += sign
                changes[Change.NEIGHBOUR_CHANGED, None] = None
            if claim and claim.owner:
                in_quota[claim.owner, claim.app, claim.charged] += sign
                if claim.promised:  # A queue's record leaves promised room out.
                    changes[Change.QUEUE_CHANGED, claim.owner.queue] = None
                else:
                    state.decision.charges[claim.owner, claim.charged, claim.planned] += sign
            if claim and claim.unborn:
                changes[Change.UNBORN_SEAT_CHANGED, claim.namespace] = None
            if claim and claim.is_lasting:
                state.cluster.lasting_work_changed()
            if claim and claim.daemon:
                state.cluster.daemon_changed()
        if before and after and before.leaves_by != after.leaves_by:
            changes.update(
                ((Change.END_MOVED, path), None) for path in lineage(after.owner.queue if after.owner else ROOT)
            )
        if after and after.node and not after.planned:
            arrivals[after.node] = None
    if min(on_nodes.values(), default=0) < 0:
        changes[Change.ROOM_FREED, None] = None
    if any(on_nodes.values()):
        changes[Change.USAGE_CHANGED, ROOT] = None
    is_caught_up = state.past.catch_up(state.now)
    for (owner, app, charged), net in in_quota.items():
        if net and not is_caught_up:
            state.past.note(owner, charged, net, state.now)
        if net:
            state.backlog.note_moved(owner.queue)
            changes[Change.QUEUE_CHANGED, owner.queue] = None
        if net > 0:
            changes[Change.APPLICATION_STARTED, app] = None
        for path in lineage(owner.queue) if net else ():
            changes[Change.USAGE_CHANGED, path] = None
            if net < 0:
                changes[Change.QUOTA_FREED, path] = None
    for change, subject in changes:
        note(change, subject)
    for node in arrivals:
        if min(ledger.rooms[node].free.values(), default=0) < 0:
            touch_claimants(state, node, everyone=False)


def touch_claimants(state: State, node: str, *, everyone: bool) -> None:
    """Has the seats on the node looked at again, and with `everyone` the members that are bound to it too."""
    room = state.ledger.rooms.get(node)
    for name, claim in room.claims.items() if room else ():
        if claim.gang and (everyone or claim.planned):
            state.gangs[claim.gang].touch(name)
