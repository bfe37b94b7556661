"""What hold, release, move and priority have asked of a pod or Job. The webhook checks and signs each change."""

from dataclasses import replace

import msgspec

from muster import names
from muster.core.quota.placement import QUEUE_PATH
from muster.core.values.causes import Code
from muster.core.values.model import Membership
from muster.core.values.reasons import Waiting
from muster.dialects.marks import Invalid
from muster.kube.objects import Metadata


class Deed(msgspec.Struct, frozen=True):
    at: float
    reason: str  # Of its Event.
    message: str


class Orders(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    held_by: str = ""
    queue: str = ""
    priority: int | None = None
    log: tuple[Deed, ...] = ()

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()

    def over(self, other: "Orders") -> "Orders":
        priority = other.priority if self.priority is None else self.priority
        return Orders(self.held_by or other.held_by, self.queue or other.queue, priority, self.log or other.log)

    def applied_to(self, member: Membership) -> Membership:
        """For work that waits."""
        owner = replace(member.owner, queue=self.queue) if QUEUE_PATH.fullmatch(self.queue) else member.owner
        hold = Waiting(f"{self.held_by[:253]} has put it on hold", Code.ON_HOLD) if self.held_by else member.hold
        return replace(member, owner=owner, hold=hold, is_ordered=True)


NONE = Orders()


def orders_of(meta: Metadata) -> Orders:
    if names.ORDERS not in meta.annotations:
        return NONE
    try:
        return msgspec.json.decode(meta.annotations[names.ORDERS], type=Orders)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Invalid(f"{names.ORDERS} is set by muster hold, release, move and priority ({error})") from None
