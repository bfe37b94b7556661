"""What hold, release, move, priority and extend have asked of work. The webhook checks and signs each change."""

from dataclasses import replace

import msgspec

from muster import names
from muster.core.quota.placement import QUEUE_PATH
from muster.core.values.causes import Code
from muster.core.values.model import Membership
from muster.core.values.reasons import Waiting
from muster.core.values.timing import OrderedLimit, latest
from muster.dialects.marks import json_annotation
from muster.kube.objects import Metadata


class LogEntry(msgspec.Struct, frozen=True):
    at: float
    reason: str  # The reason of its Event.
    message: str


class Orders(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    held_by: str = ""
    queue: str = ""
    priority: int | None = None
    log: tuple[LogEntry, ...] = ()
    limit: OrderedLimit | None = None
    extend_by: float | None = None  # In seconds. The webhook turns this into a `limit`, so it is never stored.

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()

    def over(self, other: "Orders") -> "Orders":
        priority = other.priority if self.priority is None else self.priority
        limit = latest((self.limit, other.limit))
        return Orders(self.held_by or other.held_by, self.queue or other.queue, priority, self.log or other.log, limit)

    def applied_to(self, member: Membership) -> Membership:
        """Returns the membership of waiting work, moved and put on hold as these orders say."""
        owner = replace(member.owner, queue=self.queue) if QUEUE_PATH.fullmatch(self.queue) else member.owner
        hold = Waiting(f"{self.held_by[:253]} has put it on hold", Code.ON_HOLD) if self.held_by else member.hold
        return replace(member, owner=owner, hold=hold, is_ordered=True)


NONE = Orders()


def orders_of(meta: Metadata) -> Orders:
    complaint = names.ORDERS + " is set by muster hold, release, move, priority and extend ({})"
    return json_annotation(meta, names.ORDERS, Orders, complaint) or NONE
