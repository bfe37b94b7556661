"""Why work waits and what to do about it, as data. Pods and Gang records store a `Cause`, so its codes are a format."""

from dataclasses import dataclass
from enum import StrEnum

_NO_REMEDY = "nothing; muster is working on it"


class Code(StrEnum):
    """Each code is declared with its meaning and its remedy. docs/reference/reasons.md is made from them."""

    meaning: str
    remedy: str

    def __new__(cls, value: str, meaning: str, remedy: str) -> "Code":
        code = str.__new__(cls, value)
        code._value_, code.meaning, code.remedy = value, meaning, remedy
        return code

    IN_PROGRESS = (
        "InProgress",
        "muster is in the middle of a step, such as holding seats or waiting for preempted pods to leave. The message "
        "names the step.",
        _NO_REMEDY,
    )
    AT_MAX = (
        "AtMax",
        "The queue or one above it has too little left under its max, or the user or group has too little left under "
        "a limit. See docs/concepts.md#queue-guarantee-and-max.",
        "wait for work under that limit to end, or have the limit raised",
    )
    EXCEEDS_MAX = (
        "ExceedsMax",
        "The work is larger than a max or a limit, so it would not fit even if nothing else ran. See "
        "docs/concepts.md#queue-guarantee-and-max.",
        "ask for less, submit to another queue, or have the max raised",
    )
    AT_MAX_APPLICATIONS = (
        "AtMaxApplications",
        "The queue, the user or the group already runs as many applications as `maxapplications` allows. See "
        "docs/reference/queue-file.md#a-queue.",
        "wait for an application under that limit to end, or have maxapplications raised",
    )
    AT_RESOURCE_QUOTA = (
        "AtResourceQuota",
        "A ResourceQuota in the namespace has no room for the gang's remaining pods. It counts waiting pods too.",
        "delete waiting or running pods in this namespace, or have the ResourceQuota raised",
    )
    NO_ROOM = (
        "NoRoom",
        "The nodes that the work may use are too full at present.",
        "wait for work on matching nodes to end, or add nodes",
    )
    NEVER_FITS = (
        "NeverFits",
        "The work would not fit on the nodes even if they were empty.",
        "ask for fewer or smaller pods, loosen their constraints, or add nodes",
    )
    NO_NODE_MATCHES = (
        "NoNodeMatches",
        "No node matches the pod's node selector, node affinity, topology or volumes.",
        "correct the selector or affinity, or add a node that has those labels",
    )
    TAINTED = (
        "Tainted",
        "Nodes that would suit the pod have a taint that it does not tolerate.",
        "add a toleration for that taint, or wait for room on other nodes",
    )
    OUT_OF_SERVICE = (
        "OutOfService",
        "Nodes that the work needs are cordoned or down.",
        "have its nodes uncordoned or repaired, or let it use other nodes",
    )
    ROOM_IS_KEPT = (
        "RoomIsKept",
        "The work fits, but starting it would delay a gang that has a reservation. See docs/time.md#reservations.",
        "wait for that gang to start, or set a muster.sh/time-limit that ends before it does",
    )
    BEHIND_SERVICE = (
        "BehindService",
        "The work would fit only if a service or a pod outside muster ended. Neither is expected to, so the work gets "
        "no reservation. See docs/time.md#reservations.",
        "stop or move the services in its way, give them time limits, ask for less, or add room",
    )
    BOOKED = (
        "Booked",
        "The nodes that the work needs are booked, now or before it would end. See docs/bookings.md.",
        "wait for the booking to end; if it has not begun, a muster.sh/time-limit that ends before it also works",
    )
    BUDGET_SPENT = (
        "BudgetSpent",
        "The queue has spent a budget that says `whenSpent: wait`. See docs/bookings.md#budgets.",
        "wait for the next period, go to another queue, or have the budget raised",
    )
    MISSING_MEMBERS = (
        "MissingMembers",
        "Not all pods of the gang have been created yet. See docs/gangs.md.",
        "create the missing members, or declare a smaller gang",
    )
    UNDECLARED = (
        "Undeclared",
        "The pod joins a gang, but no pod has declared that gang's size yet. See docs/gangs.md.",
        "create the pod that has muster.sh/gang-size or the task groups",
    )
    INVALID = (
        "Invalid",
        "A marker or a resource request cannot be used, or the gang is past one of muster's limits. See "
        "docs/reference/markers.md.",
        "correct what the cause names, and create the pod again",
    )
    NO_QUEUE = (
        "NoQueue",
        "No queue accepts the work. See docs/queues.md#placement.",
        "name a leaf queue that you may submit to, or have the queue file changed",
    )
    NO_VOLUME = (
        "NoVolume",
        "A PersistentVolumeClaim of the pod does not exist, or is not bound yet.",
        "create the claim, and a volume or StorageClass that can bind it",
    )
    NO_DEVICE_CLAIM = (
        "NoDeviceClaim",
        "A ResourceClaim or ResourceClaimTemplate of the pod does not exist, or a shared claim is not allocated yet. "
        "See docs/fleets.md#dra-devices.",
        "create the ResourceClaim or its template, or see why the pod that shares it waits",
    )
    NO_POD_GROUP = (
        "NoPodGroup",
        "The pod names a PodGroup that does not exist yet. See docs/workloads.md#podgroups.",
        "create the PodGroup, and install its CRD if that is missing",
    )
    OTHER_GATE = (
        "OtherGate",
        "A pod has a scheduling gate of another controller.",
        "have the controller that owns the other gate in spec.schedulingGates lift it",
    )
    READING_CONF = (
        "ReadingConf",
        "muster is reading a Spark driver's configuration to learn the size of its gang. See docs/guides/spark.md.",
        _NO_REMEDY,
    )
    SCALING_UP = (
        "ScalingUp",
        "The work is within its quota, and waits for the autoscaler to add nodes. See docs/gangs.md#autoscaling.",
        "wait for new nodes, and see the autoscaler's events on the pods in muster-placeholders",
    )
    SEAT_REFUSED = (
        "SeatRefused",
        "The API server refused a placeholder, or kube-scheduler would not bind it. The message quotes the refusal.",
        "remove what refuses the placeholder; muster tries again by itself",
    )
    WRITE_REFUSED = (
        "WriteRefused",
        "An admission policy or another webhook refused a write that the work needs. See "
        "docs/operations.md#when-a-write-is-refused.",
        "let muster's reconciler past the policy or webhook that refuses it; it tries again by itself",
    )
    BROKEN = (
        "Broken",
        "A running gang has lost a member or its node, and muster is looking for other room. See docs/gangs.md#repair.",
        "have the lost member created again, and free or add a node that fits it, before the gang's timeout",
    )
    BROKE_UP = (
        "BrokeUp",
        "The gang was evicted because it lacked a member for too long. It pauses before it queues again. See "
        "docs/gangs.md#staying-whole.",
        "correct what its GangBroken Event names; the gang queues again by itself",
    )
    PODS_REFUSED = (
        "PodsRefused",
        "The workload's controller cannot create its pods, because the API server refuses them.",
        "correct what the cause names; its controller tries again by itself",
    )
    OWN_OLD_PODS = (
        "OwnOldPods",
        "A rolling update waits for room that its own old pods have, and keeps those until the new ones are ready.",
        "let old pods go first: set strategy.rollingUpdate.maxUnavailable to 1 or more, or add room",
    )
    SET_ASIDE = (
        "SetAside",
        "muster could not read the object or plan its gang. See docs/operations.md#when-an-object-is-set-aside.",
        "correct what the cause names, or report it as a fault; muster tries again by itself",
    )
    JOB_IS_STOPPED = (
        "JobIsStopped",
        "The pod belongs to an operator's object that is suspended, has ended or has reached its time limit. See "
        "docs/operators.md.",
        "resume the job if it should run, or else delete it",
    )
    PAUSED = (
        "Paused",
        "The queue, or one above it, is paused. See docs/queues.md#pause-a-queue.",
        "ask an administrator to remove the queue's property paused, or go to another queue with `muster move`",
    )
    ON_HOLD = (
        "OnHold",
        "Somebody has run `muster hold` on the work.",
        "let it go on with `muster release`",
    )


@dataclass(frozen=True, slots=True)
class Cause:
    code: str  # A `Code`, unless a later release wrote it.
    queue: str = ""  # The queue whose limit binds.
    resources: tuple[str, ...] = ()  # Those that are short.


REMEDIES: dict[str, str] = {code: code.remedy for code in Code if code.remedy is not _NO_REMEDY}


def remedy(code: str) -> str:
    """Returns what a user can do about a cause. The code may be one that a later release wrote."""
    return REMEDIES.get(code, _NO_REMEDY)
