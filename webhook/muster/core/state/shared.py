"""What every gang keeps up to date as it changes, so that no caller has to."""

from muster.core.room.ledger import Ledger
from muster.core.state.agenda import Agenda, Change
from muster.core.values.queues import lineage


class SharedState:
    def __init__(self) -> None:
        self.ledger = Ledger()
        self.agenda = Agenda()
        self.batches: dict[str, dict[str, None]] = {}  # The pods in hand-over on each node.
        self.work: dict[str, int] = {}  # Gangs with a live pod or a Job, by leaf.

    def join_batch(self, node: str, uid: str) -> None:
        self.batches.setdefault(node, {})[uid] = None

    def leave_batch(self, node: str, uid: str) -> None:
        del self.batches[node][uid]
        if not self.batches[node]:
            del self.batches[node]
            self.agenda.note(Change.BATCH_BOUND, node)

    def count_work(self, leaf: str, sign: int) -> None:
        if count(self.work, leaf, sign) == 0:
            self.agenda.note(Change.QUEUE_CHANGED, leaf)

    def busy_queues(self) -> set[str]:
        return {path for leaf in self.work for path in lineage(leaf)}


def count(counts: dict[str, int], key: str, change: int) -> int:
    """Keeps no key at zero, since queues come and go."""
    if result := counts.get(key, 0) + change:
        counts[key] = result
    else:
        counts.pop(key, None)
    return result
