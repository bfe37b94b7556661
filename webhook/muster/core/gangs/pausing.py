"""A paused queue admits no new work, but the work that runs in it may replace the pods that it loses.

A gang's lost seats are its own in any case. For all other pods, muster counts how many each controller had when the
queue was paused, and lets that controller's new pods through for as long as it has fewer.
"""

from collections import Counter, defaultdict

from muster.core.state.agenda import Change
from muster.core.state.backlog import Ask
from muster.core.state.gang import Gang
from muster.core.state.whole import State, View
from muster.core.values.model import Pod


def count_running_work(state: State) -> None:
    """Brings the counts up to date after the queue tree has changed, or after a restart."""
    queues = state.ledger.accounts.queues
    paused = {path for path, queue in queues.items() if queue.properties.paused}
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for path in paused & state.running_at_pause.keys():
        counts[path].update(state.running_at_pause[path])
    if paused:
        for controller, pods in state.cluster.pods_of.items():
            with_room = (state.gang_of[uid].owner.queue for uid in pods if _has_room(state, uid))
            for path, running in Counter(with_room).items():
                if path in paused:
                    counts[path][controller] = max(counts[path][controller], running)
    state.running_at_pause = {path: dict(each) for path, each in counts.items()}


def expect_no_replacement(state: State, gang: Gang, pod: Pod) -> None:
    """Lowers the controller's count for a pod that succeeded or that muster stopped. Its next pod is new work."""
    counts = state.running_at_pause.get(gang.owner.queue, {})
    if pod.controller in counts:
        counts[pod.controller] -= 1
        if not counts[pod.controller]:
            del counts[pod.controller]
        state.agenda.note(Change.QUEUE_CHANGED, gang.owner.queue)


def replaced_by(state: View, ask: Ask) -> str:
    """Returns the controller of the ask's pods, if it had running pods when their queue was paused."""
    counts = state.running_at_pause.get(ask.owner.queue)
    if not counts:
        return ""
    member = ask.gang.members.all.get(ask.seats[0].pod)
    return member.pod.controller if member and member.pod.controller in counts else ""


def is_stopped_by_pause(state: View, ask: Ask) -> bool:
    if ask.is_repair or not state.ledger.accounts.leaf(ask.owner).properties.paused:
        return False
    controller = replaced_by(state, ask)
    if not controller:
        return True
    running = sum(_has_room(state, uid) for uid in state.cluster.pods_of[controller])
    return running >= state.running_at_pause[ask.owner.queue][controller]


def _has_room(state: View, uid: str) -> bool:
    member = state.member(uid)
    if member is None or member.pod.gone_by is not None:
        return False
    return member.is_running or state.gang_of[uid].seats.find(uid) is not None
