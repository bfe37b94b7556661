"""Tells the core what the usage reports show as spent of each budget, so that a new one counts its whole period."""

import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping

from muster.core.values.facts import BudgetSpent
from muster.core.values.queues import Budget, Tree, lineage
from muster.core.values.resources import unit_size
from muster.reconciler.usage.meter import Meter
from muster.reconciler.usage.reports import Sheet, day_of

QueueBudget = tuple[str, Budget]


def budgets_in(tree: Tree) -> set[QueueBudget]:
    return {(spec.path, budget) for spec in tree.queues.values() for budget in spec.budgets}


async def spent_so_far(
    budgets: Iterable[QueueBudget], meter: Meter, load_day: Callable[[int], Awaitable[Mapping[int, Sheet]]]
) -> list[BudgetSpent]:
    """Sums each budget's period. The days that the meter has come from there, since their reports may lag."""
    budgets, now = list(budgets), time.time()
    wanted = {(queue, budget.resource) for queue, budget in budgets}
    used: dict[int, dict[tuple[str, str], float]] = {}  # By day, and by queue and resource.
    day = min(_first_day(budget, now) for _, budget in budgets)
    while day <= day_of(now := time.time()):
        of_queues = meter.used_on(day, now)
        if of_queues is None:
            of_queues = _used_in((await load_day(day)).values())
        used[day] = dict.fromkeys(wanted, 0.0)
        for (queue, resource), amount in of_queues.items():
            for step in lineage(queue):
                if (step, resource) in wanted:
                    used[day][step, resource] += amount
        day += 1
    facts = []
    for queue, budget in budgets:
        first = _first_day(budget, now)
        amount = sum(of_day[queue, budget.resource] for day, of_day in used.items() if day >= first)
        facts.append(BudgetSpent(queue, budget, amount / unit_size(budget.resource) / 3600, now))
    return facts


def _first_day(budget: Budget, now: float) -> int:
    return day_of(budget.per.around(now)[0])


def _used_in(sheets: Iterable[Sheet]) -> dict[tuple[str, str], float]:
    used: dict[tuple[str, str], float] = defaultdict(float)
    for row in (row for sheet in sheets for row in sheet.rows):
        for resource, amount in (*row.used.items(), *row.seats.items()):
            used[row.submitter.queue, resource] += amount
    return used
