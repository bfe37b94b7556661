"""How much of each queue's budgets is spent. A count changes only when the queue's usage does."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from muster.core.quota.accounts import Queue
from muster.core.values.dates import Period
from muster.core.values.facts import BudgetSpent
from muster.core.values.queues import Budget
from muster.core.values.records import BudgetRecord, QueueRecord
from muster.core.values.resources import unit_size
from muster.core.values.timing import NEVER

_SHORTEST_STEP = 0.001  # In seconds. Rounding can leave a budget just short of spent when its timer fires.


class Spending:
    def __init__(self) -> None:
        # The spent budgets of each queue that has any. It is replaced and never changed, so it compares quickly.
        self.spent: Mapping[str, tuple[Budget, ...]] = {}
        self.counted_for: object = None  # The `Accounts` whose queues were last looked at.
        self.records: dict[str, tuple[BudgetRecord, ...]] = {}  # By queue.
        self._reported: dict[tuple[str, str, Period], BudgetSpent] = {}

    def restore(self, records: Iterable[QueueRecord]) -> None:
        self.records = {each.path: each.budgets for each in records if each.budgets}

    def report(self, fact: BudgetSpent) -> None:
        self._reported[fact.queue, fact.budget.resource, fact.budget.per] = fact

    def update(self, path: str, queue: Queue | None, now: float) -> float:
        """Counts the queue's use until now. Returns when one of its budgets will next be spent or renewed."""
        earlier = {(each.budget.resource, each.budget.per): each for each in self.records.pop(path, ())}
        records = []
        if queue:
            for budget in queue.spec.budgets:
                record = earlier.get((budget.resource, budget.per)) or BudgetRecord(budget, now)
                records.append(self._up_to_date(queue, replace(record, budget=budget), now))
        if records:
            self.records[path] = tuple(records)
        spent = tuple(each.budget for each in records if each.spent_by(now) >= each.budget.hours)
        if spent != self.spent.get(path, ()):
            self.spent = {name: budgets for name, budgets in {**self.spent, path: spent}.items() if budgets}
        return min((_next_change(each, now) for each in records), default=NEVER)

    def _up_to_date(self, queue: Queue, record: BudgetRecord, now: float) -> BudgetRecord:
        budget, spent, using = record.budget, record.spent_by(now), queue.used.get(record.budget.resource, 0)
        reported = self._reported.pop((queue.path, budget.resource, budget.per), None)
        if reported and reported.at >= budget.per.around(now)[0] and reported.hours > spent:
            return BudgetRecord(budget, now, reported.hours, using)
        return record if using == record.using else BudgetRecord(budget, now, spent, using)


def _next_change(record: BudgetRecord, now: float) -> float:
    budget = record.budget
    hours_left, renewed_at = budget.hours - record.spent_by(now), budget.per.around(now)[1]
    if hours_left <= 0:
        return renewed_at
    if not record.using:
        return NEVER
    seconds_left = hours_left * 3600 * unit_size(budget.resource) / record.using
    return min(now + max(seconds_left, _SHORTEST_STEP), renewed_at)
