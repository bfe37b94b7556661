"""Looks for bookings that the nodes cannot serve, and for running work that a booking will preempt."""

from collections.abc import AsyncIterator, Iterator

from muster.core.values.dates import rfc3339
from muster.core.values.overview import BookingView
from muster.dialects.questions import Plans
from muster.doctor.finding import Finding, Level, some
from muster.kube.client import Api
from muster.settings import Settings
from muster.text import counted
from muster.views.in_force import tree_in_force
from muster.views.questions import NoAnswer, ask


async def bookings(api: Api, _: Settings) -> AsyncIterator[Finding]:
    views = []
    if (await tree_in_force(api)).bookings:
        try:
            views = (await ask(api, Plans())).bookings
        except NoAnswer as error:
            yield Finding(Level.WARNING, f"the bookings were not checked: {error}", "run this again once it answers")
            return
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
    if view.meets.count:
        more = view.meets.count - len(view.meets.names)
        work = ", ".join([*view.meets.names, f"{more} more"] if more else view.meets.names)
        problem = f"{booking} will preempt this running work, unless it ends first: {work}"
        yield Finding(Level.WARNING, problem, "tell its owners, or move the booking")
