"""What is kept of one job, and the JobHistory objects that hold it. Field names here are a stored format."""

from contextlib import suppress
from enum import StrEnum
from typing import Annotated, NamedTuple

import msgspec
from msgspec.structs import replace

from muster import names
from muster.kube import objects as k8s
from muster.kube.client import Json
from muster.text import printable

RESOURCE = "jobhistories"
KEPT_JOBS, KEPT_SECONDS = 1000, 30 * 86400
JOBS_ON_A_PAGE = 100
_LONGEST_STORY, _OPENING = 12, 2
_LONGEST_TEXT = 320  # In stored bytes. The longest KIND/NAME that Kubernetes allows is a little shorter.
_WIDEST_CHARACTER = 6  # The API server stores each of <, > and & as an escape of six bytes.
Time = Annotated[float, msgspec.Meta(ge=0, le=2**37)]  # Seconds since the epoch, up to a year that is still a date.


class State(StrEnum):
    WAITING = "Waiting"
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    TIMED_OUT = "TimedOut"
    DELETED = "Deleted"


class Subject(NamedTuple):
    """Names a job. `muster explain` takes its kind and name."""

    namespace: str
    kind: str
    name: str

    def __str__(self) -> str:
        return "/".join(self)


class Moment(msgspec.Struct, frozen=True, gc=False):
    """One line of a job's story."""

    at: Time
    what: str  # Submitted, Started, Preempted, Evicted, Notice, Extended or Ended.
    text: str = ""


class JobRecord(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True, gc=False):
    uid: str  # Tells apart the jobs that have had one name.
    kind: str
    name: str
    submitted: Time
    state: State = State.WAITING
    reason: str = ""  # Why it ended, or why it waits with no pods.
    queue: str = ""
    user: str = ""
    pods: int = 0  # How many it has at once.
    size: str = ""  # What those pods ask for together.
    started: Time | None = None  # Its first start.
    ended: Time | None = None
    ran: Time = 0  # For how many seconds it has had a running pod, up to `ran_until`.
    ran_until: Time = 0
    running_since: Time | None = None
    limit: float | None = None
    preemptions: int = 0
    last_preempted: Time = 0
    failure: str = ""  # Why its latest failed pod failed.
    moments: tuple[Moment, ...] = ()  # Its story, apart from the submission, the first start and the end.

    @property
    def title(self) -> str:
        return f"{self.kind}/{self.name}"

    @property
    def story(self) -> tuple[Moment, ...]:
        moments = [Moment(self.submitted, "Submitted", f"submitted to {self.queue}" if self.queue else "submitted")]
        if self.started:
            moments.append(Moment(self.started, "Started", "started"))
        moments = sorted((*moments, *self.moments), key=lambda each: each.at)
        if self.ended:
            moments.append(Moment(self.ended, "Ended", self.reason))
        return tuple(moments)

    def with_moment(self, at: float, what: str, text: str) -> "JobRecord":
        """Adds to the story. A long story keeps its opening and its latest moments."""
        moments = (*self.moments, Moment(at, what, clipped(text)))
        if len(moments) > _LONGEST_STORY:
            moments = moments[:_OPENING] + moments[_OPENING + 1 :]
        return replace(self, moments=moments)


class _PageStatus(k8s.Slim, frozen=True):
    jobs: list[Json] = []


class Page(k8s.Object, frozen=True):
    """A JobHistory object."""

    status: _PageStatus = _PageStatus()

    def records(self) -> list[JobRecord]:
        """Returns its jobs. One that cannot be read is left out, so that it does not hide the others."""
        found = []
        for each in self.status.jobs:
            with suppress(msgspec.ValidationError):
                found.append(msgspec.convert(each, JobRecord))
        return found


def page_object(records: list[JobRecord]) -> Json:
    return {"apiVersion": names.API_VERSION, "kind": "JobHistory", "status": {"jobs": msgspec.to_builtins(records)}}


def clipped(text: str) -> str:
    """Returns the text as one printable line that takes a bounded number of bytes to store."""
    text = printable(text[: _LONGEST_TEXT + 1])
    if len(text) * _WIDEST_CHARACTER <= _LONGEST_TEXT:
        return text
    size = 0
    for index, character in enumerate(text):
        size += 1 if character.isascii() and character not in '<>&"\\' else _WIDEST_CHARACTER
        if size > _LONGEST_TEXT:
            return f"{text[:index]}..."
    return text
