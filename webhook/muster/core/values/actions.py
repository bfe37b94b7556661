"""What the core asks for. It goes on as if each action were carried out, until a `Result` says otherwise."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from muster.core.values.constraints import Labels, Shape
from muster.core.values.events import EventReason
from muster.core.values.flavors import Pinning
from muster.core.values.model import Job, Key, Owner, Pod
from muster.core.values.reasons import Reason
from muster.core.values.records import GangRecord, QueueRecord
from muster.core.values.resources import Resources
from muster.core.values.timing import ExpectedStart, HistoryRecord, Run


@dataclass(frozen=True, slots=True)
class NewPlaceholder:
    name: str  # Seats that share one pod are named POD#NUMBER. To drop one of them is to drop them all.
    group: str
    shape: Shape
    node: str  # Empty when it is left to kube-scheduler, so that an autoscaler sees it.
    priority: int
    deadline: float
    labels: Labels  # The labels of the pod that it stands for.
    topology: str  # Of its gang.
    group_topology: str = ""


def by_pod(seats: Iterable[NewPlaceholder]) -> dict[str, list[NewPlaceholder]]:
    found: dict[str, list[NewPlaceholder]] = {}
    for each in seats:
        found.setdefault(pod_of(each.name), []).append(each)
    return found


def pod_of(placeholder: str) -> str:
    return placeholder.partition("#")[0]


@dataclass(frozen=True, slots=True)
class Reserve:
    """Delete placeholders, then create others, up to the first refusal. One gang's actions are done in order."""

    gang: Key
    drop: tuple[str, ...]
    create: tuple[NewPlaceholder, ...]


class Move(NamedTuple):
    """What goes with one pod of a `HandOver`."""

    owner: Owner  # Whom it is charged to, which the webhook cannot always know.
    gang: str  # Empty for a lone pod.
    placeholders: tuple[str, ...]
    run: Run | None = None  # To be written on the pod.
    pinning: Pinning | None = None


@dataclass(frozen=True, slots=True)
class HandOver:
    """Nominate every pod, then delete every placeholder, then lift the gate of each pod whose placeholders are gone."""

    node: str
    pods: tuple[Pod, ...]
    placeholders: tuple[str, ...]
    gangs: tuple[Key, ...]
    moves: Mapping[str, Move] = field(default_factory=dict, compare=False)  # By the pod's UID.

    def released(self, undeleted: Container[str]) -> list[Pod]:
        """Returns the pods whose placeholders are all deleted. A pod would not fit beside its own placeholder."""
        stay = {uid for uid, move in self.moves.items() if any(name in undeleted for name in move.placeholders)}
        return [pod for pod in self.pods if pod.uid not in stay]


@dataclass(frozen=True, slots=True)
class Nominate:
    pod: Pod
    node: str  # Empty to clear it.


@dataclass(frozen=True, slots=True)
class Party:
    namespace: str
    name: str  # Of its Job, gang or pod.
    queue: str
    job: str = ""  # What its user submitted, as KIND/NAME.

    def __str__(self) -> str:
        return f"{self.job} in namespace {self.namespace}" if self.job else f"{self.namespace}/{self.name}"


@dataclass(frozen=True, slots=True)
class Preemption:
    """Who preempted whom, and when. Every Event of one victim stores the same value as JSON."""

    victim: Party
    asker: Party | None = None  # There is none for a lowered max or a booking.
    at: float = 0  # When it was decided.
    seat: bool = False  # The Event is for a seat that no pod was using.
    booking: str = ""


@dataclass(frozen=True, slots=True)
class Evict:
    pods: tuple[Pod, ...]
    suspend: tuple[Job, ...]  # Jobs whose pods are removed by suspending the Job.
    message: str
    preempted: bool = False
    preemption: Preemption | None = field(default=None, compare=False)
    part_of: Job | None = field(default=None, compare=False)  # The pods' operator's object, which gets an Event too.


@dataclass(frozen=True, slots=True)
class Preempt:
    """Save the record, then evict in order, and stop at the first refusal. It has no evictions while notice runs."""

    gang: Key
    promise: str
    record: GangRecord
    evictions: tuple[Evict, ...]


@dataclass(frozen=True, slots=True)
class Expire:
    """Stop work at its time limit: fail Jobs and other pods, and suspend operators' objects. It may be repeated."""

    pods: tuple[Pod, ...]
    jobs: tuple[Job, ...]
    message: str


@dataclass(frozen=True, slots=True)
class Notify:
    """Write on a running pod when it will be stopped."""

    pod: Pod
    at: float | None  # None removes the mark.
    is_uncounted: bool = False  # If the pod exits meanwhile, its Job is to count neither a success nor a failure.


@dataclass(frozen=True, slots=True)
class RewriteRun:
    """Write its run on a released pod again, because the time limit has changed."""

    pod: Pod
    run: Run


@dataclass(frozen=True, slots=True)
class Resume:
    job: Job


@dataclass(frozen=True, slots=True)
class Fail:
    pod: Pod
    message: str


@dataclass(frozen=True, slots=True)
class Explain:
    pod: Pod
    reason: Reason


@dataclass(frozen=True, slots=True)
class Announce:
    """Create a Kubernetes Event."""

    about: Pod | Job
    reason: EventReason
    message: str
    preemption: Preemption | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Save:
    gang: Key
    record: GangRecord | None  # None deletes it.


@dataclass(frozen=True, slots=True)
class SaveQueue:
    path: str
    record: QueueRecord | None  # None deletes it.


@dataclass(frozen=True, slots=True)
class SaveHistory:
    record: HistoryRecord


Action = (
    Reserve
    | HandOver
    | Nominate
    | Evict
    | Preempt
    | Expire
    | Notify
    | RewriteRun
    | Resume
    | Fail
    | Explain
    | Announce
    | Save
    | SaveQueue
    | SaveHistory
)
RECORD = "<record>"  # Stands for a record of any kind, or an Event, in `Result.refused`.


@dataclass(frozen=True, slots=True)
class Result:
    """The outcome of an action. Every action gets one, unless a later action for the same object replaced it."""

    action: Action
    # The message of each refusal, by the UID of a pod or Job, the name of a placeholder, or RECORD.
    refused: Mapping[str, str] = field(default_factory=dict)
    evicted: tuple[str, ...] = ()  # The pods of an `Evict` or a `Preempt` that are on their way out.


def refused_whole(action: Action, message: str) -> Result:
    """Returns the result of an action of which no part is known to have been carried out."""
    match action:
        case Reserve():
            names = [*action.drop, *(new.name for new in action.create)]
        case HandOver():
            names = [*(pod.uid for pod in action.pods), *action.placeholders]
        case Evict():
            names = [*(pod.uid for pod in action.pods), *(job.uid for job in action.suspend)]
        case Expire():
            names = [*(pod.uid for pod in action.pods), *(job.uid for job in action.jobs)]
        case Nominate(pod) | Notify(pod) | RewriteRun(pod) | Fail(pod) | Explain(pod):
            names = [pod.uid]
        case Resume(job):
            names = [job.uid]
        case Preempt() | Announce() | Save() | SaveQueue() | SaveHistory():
            names = [RECORD]
    return Result(action, dict.fromkeys(names, message))


class Charge(NamedTuple):
    owner: Owner
    amounts: Resources
    since: float | None  # When the room began to count as usage, or None if that is unknown.
    is_seat: bool = False


@dataclass(slots=True)
class Decision:
    """The core's only output."""

    actions: list[Action] = field(default_factory=list)
    seats_lost: int = 0
    # The change in the number of claims, by owner, charge, and whether the claim has no bound pod yet.
    charges: Counter[tuple[Owner, Resources, bool]] = field(default_factory=Counter)
    preempted: list[Charge] = field(default_factory=list)  # Victims that have begun to stop.
    errors: list[tuple[Key, Exception]] = field(default_factory=list)  # Each error has set its gang aside.
    # Only new or changed ones. The key is the gang and a pod's UID, which is empty for the gang's minimum.
    expected_starts: dict[tuple[Key, str], ExpectedStart] = field(default_factory=dict)
