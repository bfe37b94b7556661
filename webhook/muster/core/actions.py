"""What the core asks for. It assumes that each action is carried out, and is told when one is refused."""

from dataclasses import dataclass

from muster.core.constraints import Labels, Shape
from muster.core.model import Job, Key, Pod
from muster.core.reasons import Reason
from muster.core.records import GangRecord


@dataclass(frozen=True, slots=True)
class NewPlaceholder:
    name: str
    group: str
    shape: Shape
    node: str  # Empty when it is left to kube-scheduler, so that an autoscaler sees it.
    priority: int
    deadline: float
    labels: Labels  # Those of the pod that it stands for.
    topology: str


@dataclass(frozen=True, slots=True)
class Reserve:
    """Deletes, then creates. A gang's `Reserve`s are carried out in order, so a delete never overtakes its create."""

    gang: Key
    drop: tuple[str, ...]
    create: tuple[NewPlaceholder, ...]


@dataclass(frozen=True, slots=True)
class HandOver:
    """Nominate every pod, then delete every placeholder, then lift every gate."""

    node: str
    pods: tuple[Pod, ...]
    placeholders: tuple[str, ...]
    gangs: tuple[Key, ...]


@dataclass(frozen=True, slots=True)
class Nominate:
    pod: Pod
    node: str  # Empty to clear it.


@dataclass(frozen=True, slots=True)
class Evict:
    pods: tuple[Pod, ...]
    suspend: tuple[Job, ...]  # Eviction would use up these Jobs' retries, so their pods go by suspending them.
    message: str


@dataclass(frozen=True, slots=True)
class Preempt:
    """Save the record, then evict in order, and stop at the first refusal."""

    gang: Key
    promise: str
    record: GangRecord
    evictions: tuple[Evict, ...]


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
    """An Event."""

    about: Pod | Job
    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class Save:
    gang: Key
    record: GangRecord | None  # None deletes it.


Action = Reserve | HandOver | Nominate | Evict | Preempt | Resume | Fail | Explain | Announce | Save
