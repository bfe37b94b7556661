"""Why work waits and what to do about it, as data. Pods and Gang records store a `Cause`, so its codes are a format."""

from dataclasses import dataclass
from enum import StrEnum


class Code(StrEnum):
    IN_PROGRESS = "InProgress"
    AT_MAX = "AtMax"
    EXCEEDS_MAX = "ExceedsMax"
    AT_MAX_APPLICATIONS = "AtMaxApplications"
    AT_RESOURCE_QUOTA = "AtResourceQuota"
    NO_ROOM = "NoRoom"
    NEVER_FITS = "NeverFits"
    NO_NODE_MATCHES = "NoNodeMatches"
    TAINTED = "Tainted"
    ROOM_IS_KEPT = "RoomIsKept"
    BEHIND_SERVICE = "BehindService"
    MISSING_MEMBERS = "MissingMembers"
    UNDECLARED = "Undeclared"
    INVALID = "Invalid"
    NO_QUEUE = "NoQueue"
    NO_VOLUME = "NoVolume"
    NO_DEVICE_CLAIM = "NoDeviceClaim"
    NO_POD_GROUP = "NoPodGroup"
    OTHER_GATE = "OtherGate"
    READING_CONF = "ReadingConf"
    SCALING_UP = "ScalingUp"
    SEAT_REFUSED = "SeatRefused"
    WRITE_REFUSED = "WriteRefused"
    BROKEN = "Broken"
    BROKE_UP = "BrokeUp"
    PODS_REFUSED = "PodsRefused"
    OWN_OLD_PODS = "OwnOldPods"
    SET_ASIDE = "SetAside"
    PAUSED = "Paused"
    ON_HOLD = "OnHold"


@dataclass(frozen=True, slots=True)
class Cause:
    code: str  # A `Code`, unless a later release wrote it.
    queue: str = ""  # The queue whose limit binds.
    resources: tuple[str, ...] = ()  # Those that are short.


REMEDIES: dict[str, str] = {
    Code.AT_MAX: "wait for work under that limit to end, or have the limit raised",
    Code.EXCEEDS_MAX: "ask for less, submit to another queue, or have the max raised",
    Code.AT_MAX_APPLICATIONS: "wait for an application under that limit to end, or have maxapplications raised",
    Code.AT_RESOURCE_QUOTA: "delete waiting or running pods in this namespace, or have the ResourceQuota raised",
    Code.NO_ROOM: "wait for work on matching nodes to end, or add nodes",
    Code.NEVER_FITS: "ask for fewer or smaller pods, loosen their constraints, or add nodes",
    Code.NO_NODE_MATCHES: "correct the selector or affinity, or add a node that has those labels",
    Code.TAINTED: "add a toleration for that taint, or wait for room on other nodes",
    Code.ROOM_IS_KEPT: "wait for that gang to start, or set a muster.sh/time-limit that ends before it does",
    Code.BEHIND_SERVICE: "stop or move the services in its way, give them time limits, ask for less, or add room",
    Code.MISSING_MEMBERS: "create the missing members, or declare a smaller gang",
    Code.UNDECLARED: "create the pod that has muster.sh/gang-size or the task groups",
    Code.INVALID: "correct what the cause names, and create the pod again",
    Code.NO_QUEUE: "name a leaf that you may submit to, or have the queue file changed",
    Code.NO_VOLUME: "create the claim, and a volume or StorageClass that can bind it",
    Code.NO_DEVICE_CLAIM: "create the ResourceClaim or its template, or see why the pod that shares it waits",
    Code.NO_POD_GROUP: "create the PodGroup, and install its CRD if that is missing",
    Code.OTHER_GATE: "have the controller that owns the other gate in spec.schedulingGates lift it",
    Code.SCALING_UP: "wait for new nodes, and see the autoscaler's events on the pods in muster-placeholders",
    Code.BROKEN: "have the lost member created again, and free or add a node that fits it, before the gang's timeout",
    Code.PODS_REFUSED: "correct what the cause names; its controller tries again by itself",
    Code.OWN_OLD_PODS: "let old pods go first: set strategy.rollingUpdate.maxUnavailable to 1 or more, or add room",
    Code.BROKE_UP: "correct what its GangBroken Event names; the gang queues again by itself",
    Code.SET_ASIDE: "correct what the cause names, or report it as a fault; muster tries again by itself",
    Code.PAUSED: "have the queue's property paused removed, or go to another queue with `muster move`",
    Code.ON_HOLD: "let it go on with `muster release`",
    Code.SEAT_REFUSED: "remove what refuses the placeholder; muster tries again by itself",
    Code.WRITE_REFUSED: "let muster's reconciler past the policy or webhook that refuses it; it tries again by itself",
}


def remedy(code: str) -> str:
    return REMEDIES.get(code, "nothing; muster is working on it")
