"""From the leader's end until its standby has bound a gang that was created just afterwards."""

import asyncio
import random
import signal
from statistics import median

from benchmarks.contenders import muster
from benchmarks.rig import rig_of


async def run(_):
    rows = {}
    async with rig_of(muster, 20, 16) as rig:
        leader = rig.box.reconciler
        for name, number in (("Killed", signal.SIGKILL), ("Stopped", signal.SIGTERM)):
            times = []
            for attempt in range(5):
                standby = await rig.box.serve("reconciler")
                await standby.ready()
                await asyncio.sleep(random.uniform(1, 3))  # Anywhere between two renewals of the Lease.
                leader.process.send(number)
                times.append(await rig.time_to_bind(rig.gang(f"{name.lower()}{attempt}", 8)))
                leader = standby
            rows[name] = {"Median, s": median(times), "Longest, s": max(times)}
    return rows
