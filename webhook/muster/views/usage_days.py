"""Usage by day and by branch of the queue tree, for a chart."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import takewhile

from muster.kube.client import Json
from muster.reconciler.usage.reports import OTHERS, Sheet, day_name
from muster.views import usage

_SERIES = 5


def by_day(sheets: Sequence[tuple[int, Sheet]], days: range, namespace: str | None, now: float) -> Json:
    """Returns a chart for each resource: the daily hours of the largest branches where the tree first forks."""
    rows = {day: usage.summary([each for each in sheets if each[0] == day], "queue", namespace, now) for day in days}
    paths = {row["queue"] for each in rows.values() for row in each} - {OTHERS}
    levels = zip(*(path.split(".") for path in paths), strict=False)
    depth = 1 + sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, levels))
    hours: dict[str, dict[str, Counter[int]]] = defaultdict(lambda: defaultdict(Counter))
    for day, each in rows.items():
        for row in each:
            hours[row["resource"]][".".join(row["queue"].split(".")[:depth])][day] += row["hours"]
    charts = [
        {"resource": name, "unit": usage.unit_of(name), "series": _series(hours[name], days)} for name in sorted(hours)
    ]
    return {"days": [day_name(day) for day in days], "charts": charts}


def _series(hours: dict[str, Counter[int]], days: range) -> list[Json]:
    ranked = sorted(hours.keys() - {OTHERS}, key=lambda queue: (-hours[queue].total(), queue))
    groups = {queue: [queue] for queue in sorted(ranked[:_SERIES])}
    groups[OTHERS] = [*ranked[_SERIES:], *hours.keys() & {OTHERS}]
    return [
        {"queue": name, "hours": [sum(hours[queue][day] for queue in queues) for day in days]}
        for name, queues in groups.items()
        if queues
    ]
