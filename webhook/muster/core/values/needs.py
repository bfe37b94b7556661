"""What sleeping work can wait for. `state/agenda.py` says which change in the cluster meets which need."""

from collections.abc import Hashable
from enum import StrEnum, auto


class Need(StrEnum):
    """A need that is about one thing comes with a subject, which its comment names."""

    ROOM = auto()  # Any room on any node.
    SEATS = auto()  # Enough room for a number of like pods. Subject: their shape and their count.
    QUOTA = auto()  # Subject: the queue.
    APPLICATION = auto()  # The start of an application, which frees it from maxapplications. Subject: its id.
    RESOURCE_QUOTA = auto()  # Subject: the namespace.
    OTHER_NODES = auto()  # A change in the nodes themselves, for work that would not fit the empty cluster.
    LASTING_WORK = auto()  # The end of a service or an unmanaged pod.
    NEIGHBOURS = auto()  # A change in which pods are on which nodes.
    VICTIMS = auto()  # A change in what could be preempted.
    USAGE = auto()  # A change in a queue's usage, or in when its work ends. Subject: the queue.
    KEPT_ROOM = auto()  # A change in a reservation. Subject: its holder.
    OTHER_RESERVATION = auto()  # A change in any reservation.
    OTHER_HISTORY = auto()  # A change in any estimate.
    OTHER_ESTIMATE = auto()  # Subject: the key in the run history.
    OPPORTUNISTIC_WORK = auto()  # The start of opportunistic work, where there was none.
    TURN_TO_RESERVE = auto()
    TURN_TO_SCALE_UP = auto()
    NEXT_TURN = auto()  # The end of a lane's turn, after which a size index may wake its next lane.
    FREE_NODE = auto()  # The end of a node's batch of hand-overs. Subject: the node.
    OTHER_SIZE = auto()  # A change in how many pods a workload wants. Subject: the workload.
    NO_PODS = auto()  # The end of a Job's last pod. Subject: the Job's UID.
    WAITING_WORK = auto()  # Work that wants the room of a gang with a slow member.


Awaited = Need | tuple[Need, Hashable]  # A need, with its subject if it has one.
