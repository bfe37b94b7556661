"""The reasons of the Kubernetes Events that muster writes. docs/reference/events.md is made from this table."""

from enum import StrEnum

NORMAL, WARNING = "Normal", "Warning"


class EventReason(StrEnum):
    """Each reason is declared with the Event's type, and with when it is written."""

    type: str
    meaning: str

    def __new__(cls, value: str, type: str = WARNING, meaning: str = "") -> "EventReason":
        reason = str.__new__(cls, value)
        reason._value_, reason.type, reason.meaning = value, type, meaning
        return reason

    WAITING = (
        "Waiting",
        NORMAL,
        "The reason why the work waits has changed. A suspended Job and an operator's object get this Event too. See "
        "docs/reference/reasons.md.",
    )
    STOPPING = (
        "Stopping",
        WARNING,
        "muster will stop the pod at the time in its annotation `muster.sh/stops-at`. The message says why. See "
        "docs/preemption.md#notice.",
    )
    STOP_CALLED_OFF = (
        "StopCalledOff",
        WARNING,
        "A stop that was announced will not happen, for example because the preempting job found other room.",
    )
    PREEMPTED = (
        "Preempted",
        WARNING,
        "muster took the work's room. The message says for whom, and under which rule. See docs/preemption.md.",
    )
    EVICTED = (
        "Evicted",
        WARNING,
        "muster evicted the pod for another cause than a preemption, for example because its gang broke up.",
    )
    PREEMPTION_REPLANNED = (
        "PreemptionReplanned",
        WARNING,
        "The work was preempting others, but the room did not come free, so muster makes a new plan.",
    )
    TIME_LIMIT_EXCEEDED = (
        "TimeLimitExceeded",
        WARNING,
        "The work has reached its time limit, and muster is stopping it. See docs/time.md#limits.",
    )
    BOOKING_AHEAD = (
        "BookingAhead",
        WARNING,
        "The work has no time limit, and started on nodes that are booked for later. It is preempted if it still runs "
        "then. See docs/bookings.md.",
    )
    GANG_TIMED_OUT = (
        "GangTimedOut",
        WARNING,
        "The gang did not get a seat for every member within its timeout, or the autoscaler added no node for a pod "
        "in that time. See docs/gangs.md#timeouts.",
    )
    GANG_BROKEN = (
        "GangBroken",
        WARNING,
        "The gang lacked a member for too long, so muster evicts all its pods. The message has the cause. See "
        "docs/gangs.md#staying-whole.",
    )
    GANG_SHRUNK = (
        "GangShrunk",
        NORMAL,
        "A Spark application asks for more executors than could ever fit, so it starts with fewer. See "
        "docs/guides/spark.md.",
    )
    SPARK_SIZE_UNKNOWN = (
        "SparkSizeUnknown",
        WARNING,
        "muster could not read the Spark driver's configuration, so executors are admitted one by one. See "
        "docs/guides/spark.md.",
    )
    SLOW_TO_START = (
        "SlowToStart",
        WARNING,
        "The pod has had its room for as long as the gang's timeout, has not started, and reports no error.",
    )
    LARGER_THAN_SEAT = (
        "LargerThanSeat",
        WARNING,
        "The pod asks for more resources than its gang declared for it, or than muster inferred.",
    )
    MARKER_IGNORED = (
        "MarkerIgnored",
        WARNING,
        "The pod has a label or annotation that has no effect. It is reported once for each controller. See "
        "docs/reference/markers.md#markers-that-have-no-effect.",
    )
    HELD = ("Held", NORMAL, "Somebody ran `muster hold`. The message says who.")
    RELEASED = ("Released", NORMAL, "Somebody ran `muster release`. The message says who.")
    MOVED = ("Moved", NORMAL, "Somebody ran `muster move`. The message says who, and names the new queue.")
    PRIORITY_CHANGED = (
        "PriorityChanged",
        NORMAL,
        "Somebody ran `muster priority`. The message says who, and has both priorities.",
    )
    TIME_LIMIT_CHANGED = (
        "TimeLimitChanged",
        WARNING,
        "Somebody ran `muster extend` or edited the time limit. The message says who changed what. See "
        "docs/time.md#extending-a-limit.",
    )
    WOULD_WAIT = (
        "WouldWait",
        WARNING,
        "The namespace is only observed, and this pod would have waited if it had opted in. See "
        "docs/migration.md#4-observe.",
    )
    WOULD_REFUSE = (
        "WouldRefuse",
        WARNING,
        "The namespace is only observed, and this object would have been refused if it had opted in. See "
        "docs/migration.md#4-observe.",
    )
    WRITE_REFUSED = (
        "WriteRefused",
        WARNING,
        "An admission policy or another webhook refused one of muster's writes. The message quotes it, and muster "
        "tries again. See docs/operations.md#when-a-write-is-refused.",
    )
    SET_ASIDE = (
        "SetAside",
        WARNING,
        "muster could not read the object or plan its gang. It goes on with other work, and tries this again later. "
        "See docs/operations.md#when-an-object-is-set-aside.",
    )
