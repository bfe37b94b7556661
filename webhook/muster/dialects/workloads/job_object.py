"""An operator's object, reduced to what muster needs of it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import msgspec

from muster import names
from muster.core.quota.acceptance import TimeLimit
from muster.dialects import kueue, opportunistic, time_limits, workload_gangs
from muster.dialects.marks import Invalid
from muster.dialects.pods import requested_queue
from muster.dialects.workloads import job_set
from muster.dialects.workloads.kinds import TRAIN_JOB, Kind, operators_kind
from muster.dialects.workloads.layout import Json, Layout, Status, check_number_of_sets, count, section
from muster.dialects.workloads.stamp import job_stamp
from muster.kube import objects as k8s

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_MALFORMED = (KeyError, TypeError, AttributeError, msgspec.ValidationError)


class Stored(k8s.Object, frozen=True):
    """The object as the API server has it."""

    spec: Json = {}
    status: Status = Status()


@dataclass(frozen=True)
class JobObject:
    kind: Kind
    api_version: str
    metadata: k8s.Metadata
    layout: Layout | None = None
    problem: str = ""  # Why there is no layout, if the spec cannot be read.
    is_suspended: bool = False
    can_be_suspended: bool = False
    has_ended: bool = False
    deadline: float | None = None  # Its activeDeadlineSeconds, which its operator enforces.
    last_status: Status | None = None  # Kept only once it has ended, since it changes all the while before that.

    @property
    def title(self) -> str:
        return f"{self.kind.name}/{self.metadata.name or self.metadata.generate_name}"

    @property
    def templates(self) -> list[k8s.Metadata]:
        return [each.template.metadata for each in self.layout.sets] if self.layout else []

    @property
    def is_stamped(self) -> bool:
        """Whether the webhook saw it created. Otherwise it is older than its namespace's opt-in, or than an upgrade."""
        return names.SUBMITTED in self.metadata.annotations

    @property
    def asks_to_be_a_gang(self) -> bool:
        meta = self.metadata
        return bool(kueue.queue(meta)) or any(map(meta.marker, (names.QUEUE, names.GANG, names.GANG_SIZE)))

    @property
    def is_suspended_by_muster(self) -> bool:
        return self.is_suspended and names.HELD in self.metadata.annotations

    @cached_property
    def parent(self) -> str:
        """The UID of the job that this object is part of, if it is not a job itself."""
        if stamp := job_stamp(self.metadata):
            return stamp.uid
        owner = self.metadata.controller
        above = operators_kind(owner.api_version, owner.kind)
        return owner.uid if above and above.name in self.kind.part_of and not self.is_stamped else ""

    @cached_property
    def gangs_on_templates(self) -> dict[str, int]:
        """The gangs that an earlier release stamped on its templates, each with its stage."""
        if self.is_stamped or not self.layout:
            return {}
        found = {}
        for each in self.layout.sets:
            with suppress(Invalid):
                if (declared := workload_gangs.stamped(each.template.metadata)) and declared.name:
                    found[declared.name] = each.stage
        return found

    @property
    def names_a_queue(self) -> bool:
        return bool(requested_queue(self.metadata))

    @cached_property
    def queue(self) -> str:
        """The queue that it asks for. As for a Deployment, a template's own marker goes before the object's."""
        # An earlier release copied the object's queue to the templates, where it may now be out of date.
        has_copies = self.names_a_queue and not self.is_stamped
        named = (requested_queue(_without_copy(each) if has_copies else each) for each in self.templates)
        return next(filter(None, named), "") or requested_queue(self.metadata) or (self.layout or _NO_PODS).queue

    @cached_property
    def is_opportunistic(self) -> bool:
        """Whether all its pods are. A gang is preempted whole, so there one template speaks for all of them."""
        is_gang = self.asks_to_be_a_gang or self.kind.pods_declare_the_gang
        return opportunistic.is_set(self.metadata, *(self.templates if is_gang else ()), stamped=False)

    def limit(self) -> TimeLimit | None:
        """Returns the shortest limit that the user wrote on it or on a template. Raises `Invalid` for a bad one."""
        return time_limits.declared(self.metadata, *self.templates, stamped=False)


_NO_PODS = Layout(())


def _without_copy(template: k8s.Metadata) -> k8s.Metadata:
    annotations = {key: text for key, text in template.annotations.items() if key != names.QUEUE}
    return k8s.Metadata(labels=template.labels, annotations=annotations)


def read(kind: Kind, api_version: str, stored: Stored, runtime: Json | None = None) -> JobObject:
    """Never raises, since the operator's own schema says what is wrong. `runtime` is the spec of a TrainJob's."""
    annotations = {key: text for key, text in stored.metadata.annotations.items() if key != LAST_APPLIED}
    meta = msgspec.structs.replace(stored.metadata, annotations=annotations, resource_version="", finalizers=())
    found = JobObject(kind, api_version, meta, has_ended=kind.has_ended(stored.status))
    if found.has_ended:
        found = replace(found, last_status=stored.status)
    with suppress(*_MALFORMED):
        if kind.policy_at is not None:
            found = replace(
                found,
                is_suspended=is_suspended(kind, stored.spec),
                can_be_suspended=kind.needed_to_suspend(stored.spec) is not None,
                deadline=count(section(stored.spec, *kind.policy_at).get("activeDeadlineSeconds")) or None,
            )
    if kind is TRAIN_JOB and runtime:
        return _with_layout(found, partial(job_set.of_train_job, stored.spec, runtime))
    return _with_layout(found, partial(kind.layout, meta, stored.spec)) if kind.layout else found


def _with_layout(found: JobObject, find: Callable[[], Layout]) -> JobObject:
    try:
        layout = find()
        check_number_of_sets(len(layout.sets))
    except Invalid as error:
        return replace(found, problem=str(error))
    except _MALFORMED as error:
        cause = f"it lacks {str(error)[:80]}" if isinstance(error, KeyError) else str(error)[:200]
        return replace(found, problem=f"muster cannot work out its pods from its spec: {cause}")
    return replace(found, layout=layout)


def is_suspended(kind: Kind, spec: Json) -> bool:
    with suppress(AttributeError):
        return kind.policy_at is not None and section(spec, *kind.policy_at).get("suspend") is True
    return False
