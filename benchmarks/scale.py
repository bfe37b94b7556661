"""1,000 nodes on the real control plane: waves of short jobs, a gang of 2,000, and a gang beside a long backlog."""

import sys
from functools import partial

from benchmarks import gangs
from benchmarks.contenders import muster
from benchmarks.rig import megabytes, rig_of, side_by_side
from muster.sandbox.processes import until

NODES, WAVES, WAVE, GANG, BACKLOG = 1000, 5, 4000, 2000, 10_000
MOST_MEGABYTES, MOST_GROWTH = 200, 1.1


def _memory(rig):
    row = dict(zip(("Webhook, MB", "Reconciler, MB"), (megabytes(each.pid) for each in rig.processes), strict=True))
    print(row, file=sys.stderr)
    return row


async def _waves_then_a_gang():
    async with rig_of(muster, NODES, 8) as rig:
        rows, pods = {"Idle": _memory(rig)}, rig.box.kubelets.pods
        for wave in range(1, WAVES + 1):
            jobs = [pod for number in range(WAVE) for pod in rig.gang(f"w{wave}j{number}", 1, seconds=1)]
            seconds = await rig.time_to_bind(jobs)
            await until(lambda: all(pod.has_ended for pod in pods.values()), 300, 1)
            await rig.until_idle()
            rows[f"{wave * WAVE:,} jobs have finished"] = {"Seconds": seconds, **_memory(rig)}
        _, second, *_, last = list(rows.values())[1:]
        seconds = await rig.time_to_bind(rig.gang("large", GANG))
        await rig.until_idle()
        rows[f"A gang of {GANG:,} runs"] = {"Seconds": seconds, **_memory(rig)}
        failed_calls = await rig.counter("apiserver_admission_webhook_rejection_count", lambda _: True)
        assert not failed_calls and not rig.box.kubelets.turned_away and len(pods) == WAVES * WAVE + GANG
        assert all(last[key] < MOST_GROWTH * second[key] for key in last if key.endswith("MB")), rows
        assert all(row["Reconciler, MB"] < MOST_MEGABYTES for row in rows.values()), rows
        return rows


async def _beside_a_backlog():
    latency = partial(gangs.latency, tries=9)
    async with rig_of(muster, 200, 16) as rig:
        rows = {"A gang of 8, nothing waits": {"Seconds": await latency(rig, "idle") / 1000, **_memory(rig)}}
        await side_by_side(rig.create, (pod for n in range(BACKLOG + 1) for pod in rig.gang(f"b{n}", 1, queue="full")))
        rows[f"{BACKLOG:,} pods have just joined another queue"] = {"Seconds": await latency(rig, "busy") / 1000}
        await rig.until_idle()
        rows["Their reasons are written"] = {"Seconds": await latency(rig, "beside") / 1000, **_memory(rig)}
        return rows


async def run(_):
    return await _waves_then_a_gang() | await _beside_a_backlog()
