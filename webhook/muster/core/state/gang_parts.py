"""The small parts of a gang. Each field is assigned in one module, which the part's docstring names."""

from dataclasses import dataclass, field

from muster.core.values.actions import Notify
from muster.core.values.indexes import EMPTY
from muster.core.values.reasons import Reason
from muster.core.values.records import GangRecord
from muster.core.values.timing import NEVER, Run


@dataclass(slots=True)
class Clock:
    """The gang's current run. `gangs/clock.py` assigns it."""

    run: Run | None = None  # Set from when the gang is granted room.
    has_run: bool = False  # A member has been seen past the gate.
    is_timed: bool = True  # muster saw it start, so the length of the run is worth learning from.
    ended_itself_at: float | None = None  # When a member last succeeded or failed, without being deleted or evicted.
    booked_from: float = NEVER  # When a booking for others first needs one of its nodes.
    is_protected: bool = False  # By preemption.min-runtime.
    ran_before: float = 0  # The seconds of its Job's earlier runs.


@dataclass(slots=True)
class Asking:
    """What the gang last asked the backlog for. `gangs/asks.py` assigns it."""

    terms: object = None  # All that its asks depend on, apart from their own pods.
    waits_for: Reason | None = None  # Why it cannot ask for its minimum yet.


@dataclass(slots=True)
class Status:
    """What users have been shown of the gang. `gangs/status.py` assigns it, and `gangs/notice.py` the last two."""

    stale: dict[str, None] = field(default_factory=dict)  # The members whose reason may be out of date.
    reported: dict[str, Reason] = field(default_factory=dict)  # By the UID of a member or of the Job.
    terms: object = None  # All that the members' reasons depend on, apart from the members themselves.
    saved: GangRecord | None = None
    stops: object = None  # The coming stops that the marks follow from.
    marks: dict[str, Notify] = field(default_factory=lambda: EMPTY)  # The last that was asked for, by member.


@dataclass(slots=True)
class Deadlines:
    """When the gang's timeouts expire. Only these methods assign it."""

    seats: float | None = None  # By then the gang's seats have to be held, and then used.
    repair: float | None = None  # By then the gang has to be whole again.
    repair_credit: float = 0  # Seconds without a leader in this repair. They extend `repair` when it is due.
    return_of_pods: float | None = None  # By then its operator has to make pods again, after all were lost.
    has_had_last_try: bool = False  # Its repair was given one more try at that deadline.

    def start_for_seats(self, at: float | None) -> None:
        """Sets the deadline for the seats, unless one is set already."""
        self.seats = self.seats or at

    def move_for_seats(self, at: float | None) -> None:
        self.seats = at

    def start_for_repair(self, at: float) -> None:
        self.repair = self.repair or at

    def move_for_repair(self, at: float | None) -> None:
        self.repair, self.has_had_last_try = at, False
        if at is None:
            self.repair_credit = 0

    def add_repair_credit(self, seconds: float) -> None:
        if self.repair is not None:
            self.repair_credit += seconds

    def use_repair_credit(self) -> None:
        self.move_for_repair(self.repair and self.repair + self.repair_credit)
        self.repair_credit = 0

    def note_last_try(self) -> None:
        self.has_had_last_try = True

    def move_for_return_of_pods(self, at: float | None) -> None:
        self.return_of_pods = at

    def postpone(self, seconds: float) -> None:
        self.move_for_seats(self.seats and self.seats + seconds)
        self.move_for_repair(self.repair and self.repair + seconds)

    def clear(self) -> None:
        self.move_for_seats(None)
        self.move_for_repair(None)
        self.move_for_return_of_pods(None)
