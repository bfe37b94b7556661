"""The parts of the state that each gang updates as it changes, so that its callers need not."""

from muster.core.room.ledger import Ledger
from muster.core.state.agenda import Agenda
from muster.core.values.queues import lineage


class SharedState:
    def __init__(self) -> None:
        self.ledger = Ledger()
        self.agenda = Agenda()
        self.batches: dict[str, dict[str, None]] = {}  # The UIDs of the pods in hand-over, by node.
        self.work: dict[str, int] = {}  # How many gangs have a live pod or a Job, by leaf queue.

    def busy_queues(self) -> set[str]:
        return {path for leaf in self.work for path in lineage(leaf)}
