"""What can be asked of the leader, and its answer. Both travel as JSON in a Question, which is never stored."""

from typing import Any

import msgspec

from muster.core.values.explanation import Explanation
from muster.core.values.overview import BookingView, LimitView, NodeView, ReservationView
from muster.core.values.resources import Amount
from muster.dialects.workloads.job_object import Stored
from muster.kube import objects as k8s

Json = dict[str, Any]
RESOURCE = "muster.sh/v1alpha1/questions"
NO_LEADER = "muster's reconciler does not answer"


class _Question(msgspec.Struct, frozen=True, tag=True, tag_field="about", omit_defaults=True):
    pass


class WhyWaiting(_Question, frozen=True):
    """Asks about the pod or Job with this UID, or else the work that has this name and one of these kinds."""

    uid: str = ""
    name: str = ""
    kinds: tuple[str, ...] = ()


class LikePods(msgspec.Struct, frozen=True):
    first: k8s.Pod  # As a dry run returned it.
    count: int = 1
    pod_set: str = ""  # For an operator's object, whose layout gives the count.


class Unsubmitted(msgspec.Struct):
    """One piece of work, as dry runs have shown it."""

    subject: str
    pods: list[LikePods] = []
    job: k8s.Job | None = None
    operators_object: Stored | None = None
    kind: str = ""  # Those of the operator's object, with its API version and the spec of its runtime.
    api_version: str = ""
    runtime: Json | None = None


class WhatIf(_Question, frozen=True):
    """Asks what would become of this work if it were submitted now, in this order, after the objects that it needs."""

    work: list[Unsubmitted]
    dependencies: list[Json] = []


class Nodes(_Question, frozen=True):
    pass


class Plans(_Question, frozen=True):
    """Asks for the reservations and the bookings."""


class Limit(_Question, frozen=True):
    """Asks how far the time limit of a pod, a Job or an operator's object can be raised."""

    uid: str


class Grow(_Question, frozen=True):
    """Asks for the quota that a running pod needs for this request. Only the webhook may ask it."""

    uid: str
    request: dict[str, Amount]
    is_dry_run: bool = False


Question = WhyWaiting | WhatIf | Nodes | Plans | Limit


class Asked(msgspec.Struct, frozen=True):
    """A question as the webhook passes it on, with what the API server has said of its caller."""

    namespace: str
    user: Json
    question: Question | Grow

    @property
    def tenant(self) -> tuple[str, bool]:
        """Whose budget it counts against. Viewers' questions must not crowd out the edits in their namespace."""
        return self.namespace, isinstance(self.question, Limit | Grow)


class Answer(msgspec.Struct, omit_defaults=True):
    problem: str = ""  # Why there is no answer.
    now: float = 0  # By the leader's clock.
    explanations: list[Explanation] = []
    nodes: list[NodeView] = []
    reservations: list[ReservationView] = []
    bookings: list[BookingView] = []
    limit: LimitView | None = None
    refusal: str = ""  # Why a pod may not grow.
