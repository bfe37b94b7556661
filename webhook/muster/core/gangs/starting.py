"""Members that have their room and have not started: how long each may take before it counts as lost."""

from collections.abc import Iterable

from msgspec.structs import replace

from muster.core.state.backlog import Lane
from muster.core.state.gang import Gang
from muster.core.state.members import Member
from muster.core.state.whole import State
from muster.core.values.actions import Announce
from muster.core.values.events import EventReason
from muster.core.values.reasons import NoRoom, OverMax, TooManyApplications
from muster.core.values.timing import show_duration

SLOW_TIMEOUTS = 4  # How many timeouts a member has if it reports no error, as during a long image pull.


def follow_starts(state: State, gang: Gang, touched: Iterable[str]) -> Member | None:
    """Marks the members that have used up their time to start. Returns one that has just done so."""
    found = None
    if not gang.members.in_transition and not any(count.failing_to_start for count in gang.members.groups.values()):
        gang.start_is_overdue = False
        return None
    for member in gang.touched_members(touched):
        updated = _with_start_times(state, gang, member)
        due = _due_to_start(gang, updated)
        state.look_again(gang, due)
        is_stuck = due is not None and state.now >= due
        if is_stuck and not member.stuck and updated.failing_since is None and not _is_room_wanted(state, gang):
            is_stuck, gang.start_is_overdue = False, True
        updated = replace(updated, stuck=is_stuck)
        if updated != member:
            gang.put_member(updated)
        # After a restart, a member that was stuck before the gang broke is not returned, so the repair keeps its time.
        if is_stuck and not member.stuck and due is not None and due + gang.timeout > (gang.deadlines.repair or 0):
            found = updated
    return found


def why_it_has_not_started(member: Member) -> str:
    pod = member.pod
    if not pod.node:
        return "no scheduler has bound it to a node or refused it; check its schedulerName"
    return f"it reports {pod.start_error}" if pod.start_error else "it is on its node and reports no error"


def _waiting_since(member: Member) -> float | None:
    """Returns since when the member has been waiting for its scheduler or for its kubelet."""
    pod, release = member.pod, member.release
    if pod.node:
        return pod.pending_since
    if release and release.node and not (release.stalled or pod.gated or pod.unschedulable or pod.other_gates):
        return release.since
    return None


def _with_start_times(state: State, gang: Gang, member: Member) -> Member:
    """Returns the member with the time at which its error began. Reports one that is slow for a whole timeout."""
    since = _waiting_since(member)
    if since is None:
        return replace(member, failing_since=None, is_slow=False)
    if member.pod.start_error:
        return replace(member, failing_since=member.failing_since or state.now)
    state.look_again(gang, since + gang.timeout)
    is_slow = state.now >= since + gang.timeout
    if is_slow and not member.is_slow:
        message = f"it has not started within {show_duration(gang.timeout)}: {why_it_has_not_started(member)}"
        state.do(Announce(member.pod, EventReason.SLOW_TO_START, message))
    return replace(member, failing_since=None, is_slow=is_slow)


def _due_to_start(gang: Gang, member: Member) -> float | None:
    since = _waiting_since(member)
    if since is None or not any(gang.minimum.values()):
        return None
    if member.failing_since is not None:
        return member.failing_since + gang.timeout
    return since + SLOW_TIMEOUTS * gang.timeout


def _is_room_wanted(state: State, gang: Gang) -> bool:
    """Whether other work waits for quota that the gang is charged to, or for room on one of its nodes."""
    ledger = state.ledger
    claims = [ledger.claims[name] for name in (*gang.members.all, *gang.seats.all) if name in ledger.claims]
    nodes = {claim.node for claim in claims}
    resources = {name for claim in claims for name in (*claim.charged, *claim.shape.request)}
    accounts = {(account.path, account.holder) for account in ledger.accounts.of(gang.owner)}

    def wants_it(lane: Lane) -> bool:
        match lane.reason:
            case OverMax(queue, resource, holder=holder, hopeless=False):
                return (queue, holder) in accounts and resource in resources
            case TooManyApplications(queue, holder=holder):
                return (queue, holder) in accounts
            case NoRoom(lacking=lacking, hopeless=False):
                lacks_the_same = not lacking or not resources.isdisjoint(lacking)
                usable = (ledger.matching(shape.nodes) for shape in lane.head.shapes)
                return lacks_the_same and any(not nodes.isdisjoint(rooms) for rooms in usable)
        return False

    return any(wants_it(lane) for lane in state.backlog.lanes.values() if any(a.gang is not gang for a in lane.asks))
