"""The parts of the state that each gang updates as it changes, so that its callers need not."""

from muster.core.room.ledger import Ledger
from muster.core.state.agenda import Agenda, Change
from muster.core.values.indexes import count
from muster.core.values.queues import lineage


class SharedState:
    def __init__(self) -> None:
        self.ledger = Ledger()
        self.agenda = Agenda()
        self.batches: dict[str, dict[str, None]] = {}  # The UIDs of the pods in hand-over, by node.
        self.work: dict[str, int] = {}  # By leaf queue: its accepted workloads, and gangs with a live pod or a Job.

    def move_work(self, before: str, after: str) -> None:
        """Counts one piece of work under another leaf queue. An empty path stands for none."""
        for path, sign in ((before, -1), (after, 1)):
            if path and count(self.work, path, sign) == 0:
                self.agenda.note(Change.QUEUE_CHANGED, path)

    def busy_queues(self) -> set[str]:
        return {path for leaf in self.work for path in lineage(leaf)}
