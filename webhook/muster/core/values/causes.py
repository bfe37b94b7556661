"""Why work waits and what to do about it, as data. Pods and Gang records store a `Cause`, so its codes are a format."""

from dataclasses import dataclass
from enum import StrEnum

_NO_REMEDY = "nothing; muster is working on it"


class Code(StrEnum):
    """Each code is declared with its remedy."""

    remedy: str

    def __new__(cls, value: str, remedy: str) -> "Code":
        code = str.__new__(cls, value)
        code._value_, code.remedy = value, remedy
        return code

    IN_PROGRESS = "InProgress", _NO_REMEDY
    AT_MAX = "AtMax", "wait for work under that limit to end, or have the limit raised"
    EXCEEDS_MAX = "ExceedsMax", "ask for less, submit to another queue, or have the max raised"
    AT_MAX_APPLICATIONS = (
        "AtMaxApplications",
        "wait for an application under that limit to end, or have maxapplications raised",
    )
    AT_RESOURCE_QUOTA = (
        "AtResourceQuota",
        "delete waiting or running pods in this namespace, or have the ResourceQuota raised",
    )
    NO_ROOM = "NoRoom", "wait for work on matching nodes to end, or add nodes"
    NEVER_FITS = "NeverFits", "ask for fewer or smaller pods, loosen their constraints, or add nodes"
    NO_NODE_MATCHES = "NoNodeMatches", "correct the selector or affinity, or add a node that has those labels"
    TAINTED = "Tainted", "add a toleration for that taint, or wait for room on other nodes"
    OUT_OF_SERVICE = "OutOfService", "have its nodes uncordoned or repaired, or let it use other nodes"
    ROOM_IS_KEPT = "RoomIsKept", "wait for that gang to start, or set a muster.sh/time-limit that ends before it does"
    BEHIND_SERVICE = (
        "BehindService",
        "stop or move the services in its way, give them time limits, ask for less, or add room",
    )
    BOOKED = "Booked", "wait for the booking to end, or set a muster.sh/time-limit that ends before it starts"
    BUDGET_SPENT = "BudgetSpent", "wait for the next period, go to another queue, or have the budget raised"
    MISSING_MEMBERS = "MissingMembers", "create the missing members, or declare a smaller gang"
    UNDECLARED = "Undeclared", "create the pod that has muster.sh/gang-size or the task groups"
    INVALID = "Invalid", "correct what the cause names, and create the pod again"
    NO_QUEUE = "NoQueue", "name a leaf that you may submit to, or have the queue file changed"
    NO_VOLUME = "NoVolume", "create the claim, and a volume or StorageClass that can bind it"
    NO_DEVICE_CLAIM = (
        "NoDeviceClaim",
        "create the ResourceClaim or its template, or see why the pod that shares it waits",
    )
    NO_POD_GROUP = "NoPodGroup", "create the PodGroup, and install its CRD if that is missing"
    OTHER_GATE = "OtherGate", "have the controller that owns the other gate in spec.schedulingGates lift it"
    READING_CONF = "ReadingConf", _NO_REMEDY
    SCALING_UP = "ScalingUp", "wait for new nodes, and see the autoscaler's events on the pods in muster-placeholders"
    SEAT_REFUSED = "SeatRefused", "remove what refuses the placeholder; muster tries again by itself"
    WRITE_REFUSED = (
        "WriteRefused",
        "let muster's reconciler past the policy or webhook that refuses it; it tries again by itself",
    )
    BROKEN = (
        "Broken",
        "have the lost member created again, and free or add a node that fits it, before the gang's timeout",
    )
    BROKE_UP = "BrokeUp", "correct what its GangBroken Event names; the gang queues again by itself"
    PODS_REFUSED = "PodsRefused", "correct what the cause names; its controller tries again by itself"
    OWN_OLD_PODS = (
        "OwnOldPods",
        "let old pods go first: set strategy.rollingUpdate.maxUnavailable to 1 or more, or add room",
    )
    SET_ASIDE = "SetAside", "correct what the cause names, or report it as a fault; muster tries again by itself"
    JOB_IS_STOPPED = "JobIsStopped", "resume the job if it should run, or else delete it"
    PAUSED = "Paused", "have the queue's property paused removed, or go to another queue with `muster move`"
    ON_HOLD = "OnHold", "let it go on with `muster release`"


@dataclass(frozen=True, slots=True)
class Cause:
    code: str  # A `Code`, unless a later release wrote it.
    queue: str = ""  # The queue whose limit binds.
    resources: tuple[str, ...] = ()  # Those that are short.


REMEDIES: dict[str, str] = {code: code.remedy for code in Code if code.remedy is not _NO_REMEDY}


def remedy(code: str) -> str:
    """Returns what a user can do about a cause. The code may be one that a later release wrote."""
    return REMEDIES.get(code, _NO_REMEDY)
