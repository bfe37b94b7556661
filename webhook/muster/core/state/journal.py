"""Reports the changes in the ledger's journal to the agenda."""

from collections import defaultdict

from muster.core.room.ledger import Claim
from muster.core.state.agenda import Change
from muster.core.state.stops import booked_node
from muster.core.state.whole import State
from muster.core.values.model import Owner
from muster.core.values.queues import ROOT, lineage
from muster.core.values.resources import Resources

_InQuota = tuple[Owner, str, Resources, bool]  # An owner, an application, a charge, and whether it is opportunistic.
_Changes = dict[tuple[Change, str | None], None]  # Each with its subject, once and in order.


def note_claims(state: State) -> None:
    """Empties the journal. Only the net change counts, so a seat that turns into its pod wakes nobody."""
    ledger = state.ledger
    journal, ledger.journal = ledger.journal, {}
    on_nodes: dict[tuple[str, Resources], int] = defaultdict(int)
    in_quota: dict[_InQuota, int] = defaultdict(int)
    changes: _Changes = {}
    arrivals: dict[str, None] = {}  # The nodes that a pod has been bound to.
    for name, before in journal.items():
        after = ledger.claims.get(name)
        if before == after:
            continue
        changes[Change.CLAIM_CHANGED, None] = None
        for claim, sign in ((before, -1), (after, 1)):
            if claim:
                _note_claim(state, claim, sign, changes)
                if claim.node:
                    on_nodes[claim.node, claim.shape.request] += sign
                if claim.owner:
                    in_quota[claim.owner, claim.app, claim.charged, claim.opportunistic] += sign
        if before and after and before.leaves_by != after.leaves_by:
            queue = after.owner.queue if after.owner else ROOT
            changes.update(((Change.END_MOVED, path), None) for path in lineage(queue))
        if after and after.node and not after.planned:
            arrivals[after.node] = None
        _note_for_bookings(state, before, after)
    if min(on_nodes.values(), default=0) < 0:
        changes[Change.ROOM_FREED, None] = None
    if any(on_nodes.values()):
        changes[Change.USAGE_CHANGED, ROOT] = None
    _note_quota(state, in_quota, changes)
    for change, subject in changes:
        state.agenda.note(change, subject)
    for node in arrivals:
        if min(ledger.rooms[node].free.values(), default=0) < 0:  # The pod has taken room that a seat was planned on.
            touch_claimants(state, node, everyone=False)


def _note_claim(state: State, claim: Claim, sign: int, changes: _Changes) -> None:
    """Notes the effects of adding or removing one claim that no other claim can cancel out."""
    if claim.node:
        changes[Change.NEIGHBOUR_CHANGED, None] = None
    if claim.owner and claim.promised:  # A queue's record leaves promised room out.
        changes[Change.QUEUE_CHANGED, claim.owner.queue] = None
    elif claim.owner:
        state.decision.charges[claim.owner, claim.charged, claim.planned] += sign
    if claim.opportunistic and sign > 0:
        changes[Change.OPPORTUNISTIC_WORK_CAME, None] = None
    if claim.uncreated:
        changes[Change.UNCREATED_SEAT_CHANGED, claim.namespace] = None
    if claim.is_lasting:
        state.cluster.lasting_work_changed()
    if claim.daemon:
        state.cluster.daemon_changed()


def _note_for_bookings(state: State, before: Claim | None, after: Claim | None) -> None:
    """Has a node's bookings checked if the change can matter to them. A check looks at every gang on the node."""
    work = state.agenda.booked_nodes
    if state.calendar.windows and after and after.node and not after.planned and _stay(before) != _stay(after):
        work.due[after.node] = None
    for claim in (before, after):
        if not (claim and claim.node):
            continue
        has_needless_timer = claim.node in work.times and not _has_gangs(state, claim.node)
        if has_needless_timer or state.stops.has_source(booked_node(claim.node)):  # Work that was told may have left.
            work.due[claim.node] = None


def _stay(claim: Claim | None) -> object:
    """Returns all that bookings need to know of a claim."""
    return claim and (claim.node, claim.planned, claim.gang, claim.owner, claim.opportunistic, claim.leaves_by)


def _has_gangs(state: State, node: str) -> bool:
    room = state.ledger.rooms.get(node)
    return room is not None and any(claim.gang for claim in room.claims.values())


def _note_quota(state: State, in_quota: dict[_InQuota, int], changes: _Changes) -> None:
    """`in_quota` has the net number of new claims of each kind."""
    has_counted_all = state.past_usage.catch_up(state.now)
    for (owner, app, charged, is_opportunistic), net in in_quota.items():
        if not net:
            continue
        if not (has_counted_all or is_opportunistic):
            state.past_usage.note(owner, charged, net, state.now)
        state.backlog.note_moved(owner.queue)
        changes[Change.QUEUE_CHANGED, owner.queue] = None
        if net > 0:
            changes[Change.APPLICATION_STARTED, app] = None
        for path in lineage(owner.queue):
            changes[Change.USAGE_CHANGED, path] = None
            if net < 0:
                changes[Change.QUOTA_FREED, path] = None


def touch_claimants(state: State, node: str, *, everyone: bool) -> None:
    """Touches the seats on the node so that they are checked again, and with `everyone` its bound members too."""
    if room := state.ledger.rooms.get(node):
        for name, claim in room.claims.items():
            if claim.gang and (everyone or claim.planned):
                state.gangs[claim.gang].touch(name)
