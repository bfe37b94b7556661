"""Prints each booking's nodes and the running work that will meet it. The dashboard runs this as a process."""

import asyncio
import sys

import msgspec

from muster.core.values.bookings import BookingView
from muster.kube.client import Json, connect_to
from muster.kube.kubeconfig import Target, select
from muster.views.replay import decide_if_allowed

_NAMES_SHOWN = 20


async def _replay(target: Target, namespace: str) -> Json:
    async with connect_to(select(target)) as api:
        api.is_patient = False
        core = await decide_if_allowed(api)
    if core is None:
        return {"problem": "that needs the reconciler's rights to read"}
    return {"bookings": {view.record.name: _shown(view, namespace) for view in core.bookings()}}


def _shown(view: BookingView, namespace: str) -> Json:
    meets = [each for each in view.meets if not namespace or each.startswith(f"{namespace}/")]
    lists = {"nodes": view.nodes, "unusable": view.unusable if view.record.queue else [], "meets": meets}
    return {key: {"names": sorted(found)[:_NAMES_SHOWN], "total": len(found)} for key, found in lists.items()}


if __name__ == "__main__":
    answer = asyncio.run(_replay(msgspec.json.decode(sys.argv[1], type=Target), sys.argv[2]))
    sys.stdout.buffer.write(msgspec.json.encode(answer))
