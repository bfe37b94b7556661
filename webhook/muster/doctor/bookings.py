"""Looks for bookings that the nodes cannot serve, and for running work that a booking will preempt."""

import time
from collections.abc import AsyncIterator, Iterator

from muster.core.values.bookings import BookingView
from muster.core.values.dates import rfc3339
from muster.doctor.finding import Finding, Level, some
from muster.kube.client import Api
from muster.settings import Settings
from muster.text import counted
from muster.views.replay import read_cluster, tree_in_force

_WORK_SHOWN = 50


async def bookings(api: Api, _: Settings) -> AsyncIterator[Finding]:
    views = []
    if (await tree_in_force(api)).bookings:
        core = await read_cluster(api)
        core.decide(time.time())
        views = core.bookings()
    found = [finding for view in views for finding in findings_about(view)]
    fine = "each booking has its nodes, and no running work will meet one" if views else "no booking is ahead"
    for finding in found or [Finding(Level.OK, fine)]:
        yield finding


def findings_about(view: BookingView) -> Iterator[Finding]:
    record = view.record
    booking = f"booking {record.name} at {rfc3339(record.start)}"
    if not view.nodes:
        fix = "correct its nodeSelector, add nodes, or move the bookings that have them"
        yield Finding(Level.WARNING, f"{booking} has no node", fix)
    elif record.wanted and len(view.nodes) < record.wanted:
        problem = f"{booking} asks for {record.wanted} nodes, and can have only {len(view.nodes)}"
        yield Finding(Level.WARNING, problem, "ask for fewer, widen its nodeSelector, or add nodes")
    if view.unusable and record.queue:  # Maintenance needs no node to work, and its nodes are often cordoned.
        problem = f"{booking} has {counted(len(view.unusable), 'node')} that {record.queue} cannot use"
        fix = "repair or uncordon them, or move the booking that has them at the same time"
        yield Finding(Level.WARNING, f"{problem}: {some(view.unusable)}", fix)
    if view.meets:
        problem = f"{booking} will preempt this running work, unless it ends first: {some(view.meets, _WORK_SHOWN)}"
        yield Finding(Level.WARNING, problem, "tell its owners, or move the booking")
