"""The owners of the core's state, side by side. Functions of the layers above take this, and change it through them."""

from collections.abc import Hashable

from muster.core.state.back_offs import BackOffs
from muster.core.state.backlog import Backlog
from muster.core.state.books import Books
from muster.core.state.cluster import Cluster
from muster.core.state.gang import Gang
from muster.core.state.history import History
from muster.core.state.members import Member
from muster.core.state.observed import Observed
from muster.core.state.pace import Pace
from muster.core.state.past_usage import Past
from muster.core.state.timeline import Timeline
from muster.core.values.actions import Action, Decision
from muster.core.values.model import Job, Key
from muster.core.values.reasons import Waiting
from muster.core.values.records import QueueRecord

LONE = "pod:"  # No label value has a colon, so no gang can take a lone pod's name.


class State:
    def __init__(self, *, autoscaling: bool = False) -> None:
        self.autoscaling = autoscaling
        self.now = 0.0
        self.books = Books()
        self.ledger, self.agenda = self.books.ledger, self.books.agenda
        self.cluster = Cluster(self.books)
        self.backlog = Backlog(self.agenda)
        self.timeline = Timeline(self.agenda)
        self.history = History(self.agenda)
        self.past = Past(self.ledger)
        self.observed = Observed(self.books)
        self.pace = Pace(self.agenda)
        self.is_unfinished = False  # The last decision ran out of its budget.
        self.aside: dict[Gang, Waiting] = {}  # Those whose handling raised an error.
        self.back_offs = BackOffs()
        self.decision = Decision()
        self.gangs: dict[Key, Gang] = {}
        self.gang_of: dict[str, Gang] = {}  # By the UID of a pod or Job.
        self.ended: dict[Gang, None] = {}  # With only finished pods, oldest first.
        self.resuming: dict[str, Job] = {}  # Each in the state in which it was asked to.
        self.refused: dict[Hashable, Action] = {}  # To be asked for again after their back-off.
        self.saved_queues: dict[str, QueueRecord | None] = {}  # None where nobody knows what is stored.
        self.over_max_since: dict[str, float] = {}
        self.running_at_pause: dict[str, dict[str, int]] = {}  # By paused leaf and controller: see `gangs.pausing`.

    def gang(self, key: Key) -> Gang:
        gang = self.gangs.get(key)
        if gang is None:
            gang = self.gangs[key] = Gang(key, self.books, lone=key.name.startswith(LONE))
            gang.touch()
        return gang

    def member(self, uid: str) -> Member | None:
        gang = self.gang_of.get(uid)
        return gang.members.all.get(uid) if gang else None

    def do(self, action: Action) -> None:
        self.decision.actions.append(action)

    def look_again(self, gang: Gang, when: float | None) -> None:
        """For a step that finds one of the gang's parts not due yet."""
        if when is not None and self.now < when < gang.look_at:
            gang.look_at = when
