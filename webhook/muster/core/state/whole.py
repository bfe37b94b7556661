"""The owners of the core's state, side by side. The layers above change the state only through these owners."""

from collections.abc import Hashable

from muster.core.state.back_offs import BackOffs
from muster.core.state.backlog import Backlog
from muster.core.state.calendar import Calendar
from muster.core.state.cluster import Cluster
from muster.core.state.gang import Gang
from muster.core.state.history import History
from muster.core.state.members import Member
from muster.core.state.observed import Observed
from muster.core.state.past_usage import DecayingUsage
from muster.core.state.shared import SharedState
from muster.core.state.spending import Spending
from muster.core.state.stops import ComingStops, ToldVictims
from muster.core.state.time_budget import TimeBudget
from muster.core.state.timeline import Timeline
from muster.core.values.actions import Action, Decision
from muster.core.values.model import LONE, Job, Key
from muster.core.values.reasons import Waiting
from muster.core.values.records import QueueRecord


class View:
    """The part of the state that the policy reads. It has no agenda, no time budget, and no way to ask for a write."""

    def __init__(self, shared: SharedState, *, autoscaling: bool) -> None:
        self.autoscaling = autoscaling
        self.now = 0.0
        self.ledger = shared.ledger
        self.cluster = Cluster(shared)
        self.backlog = Backlog(shared.agenda)
        self.timeline = Timeline(shared.agenda)
        self.history = History(shared.agenda)
        self.past_usage = DecayingUsage(shared.ledger)
        self.calendar = Calendar(shared.ledger, shared.agenda)
        self.spending = Spending()
        self.back_offs = BackOffs()
        self.gangs: dict[Key, Gang] = {}
        self.gang_of: dict[str, Gang] = {}  # By the UID of a pod or Job.
        self.running_at_pause: dict[str, dict[str, int]] = {}  # By paused leaf and controller: see `gangs.pausing`.

    def member(self, uid: str) -> Member | None:
        gang = self.gang_of.get(uid)
        return gang.members.all.get(uid) if gang else None

    def opportunistic_gangs(self) -> list[Gang]:
        """Returns the opportunistic gangs that hold room."""
        keys = dict.fromkeys(claim.gang for claim in self.ledger.opportunistic.values())
        return [self.gangs[key] for key in keys if key]


class State(View):
    def __init__(self, *, autoscaling: bool) -> None:
        self.shared = SharedState()
        super().__init__(self.shared, autoscaling=autoscaling)
        self.agenda = self.shared.agenda
        self.time_budget = TimeBudget(self.agenda)
        self.is_unfinished = False  # The last decision ran out of time.
        self.decision = Decision()
        self.observed = Observed(self.shared)
        self.aside: dict[Gang, Waiting] = {}  # Gangs that an error has set aside, with the reason to show.
        self.steady: dict[Gang, None] = {}  # Gangs that simply run, and await their first step since a restart.
        self.ended: dict[Gang, None] = {}  # Gangs that have only finished pods, oldest first.
        self.resuming: dict[str, Job] = {}  # Each Job as it was when muster asked to resume it.
        self.refused: dict[Hashable, Action] = {}  # Writes to ask for again after their back-off.
        self.saved_queues: dict[str, QueueRecord | None] = {}  # None if a refused write left the record unknown.
        self.stops = ComingStops(self.agenda)
        self.giving_notice: dict[Gang, dict[str, ToldVictims]] = {}  # By asker and promise.
        self.over_max_since: dict[str, float] = {}

    def gang(self, key: Key) -> Gang:
        """Returns the gang of that name, and makes it if there is none."""
        gang = self.gangs.get(key)
        if gang is None:
            gang = self.gangs[key] = Gang(key, self.shared, lone=key.name.startswith(LONE))
            gang.touch()
        return gang

    def do(self, action: Action) -> None:
        self.decision.actions.append(action)

    def look_again(self, gang: Gang, when: float | None) -> None:
        """Gives the gang another step at that time, if the time is still to come."""
        if when is not None and self.now < when < gang.look_at:
            gang.wake_at(when)
