"""A gang's phases. `Gang.move` is the only code that assigns one, and it takes it from this table."""

from enum import Enum, auto

from muster.core.values.model import Phase


class Step(Enum):
    PROMISED = auto()  # Victims are chosen for its minimum.
    GRANTED = auto()  # Its minimum has room, and seats are to be held.
    STARTED = auto()  # Its first member is released, or its Job is resumed.
    DISBANDED = auto()  # Its members go on one by one, as a lone pod does from the start.
    GAVE_BACK = auto()  # It holds nothing any more.
    ENDED = auto()  # This run is over.
    CAME_BACK = auto()  # It has waiting members, or a Job, for another run.


NEXT_PHASE = {
    (Phase.QUEUED, Step.PROMISED): Phase.PREEMPTING,
    (Phase.QUEUED, Step.GRANTED): Phase.RESERVING,
    (Phase.QUEUED, Step.DISBANDED): Phase.RUNNING,
    (Phase.QUEUED, Step.ENDED): Phase.FINISHED,
    (Phase.PREEMPTING, Step.GRANTED): Phase.RESERVING,
    (Phase.PREEMPTING, Step.GAVE_BACK): Phase.QUEUED,
    (Phase.PREEMPTING, Step.ENDED): Phase.FINISHED,
    (Phase.RESERVING, Step.STARTED): Phase.RUNNING,
    (Phase.RESERVING, Step.GAVE_BACK): Phase.QUEUED,
    (Phase.RESERVING, Step.ENDED): Phase.FINISHED,
    (Phase.RUNNING, Step.GAVE_BACK): Phase.QUEUED,
    (Phase.RUNNING, Step.ENDED): Phase.FINISHED,
    (Phase.FINISHED, Step.CAME_BACK): Phase.QUEUED,
}
