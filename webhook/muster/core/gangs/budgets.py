"""What a spent budget means for new work: it is opportunistic, or it waits. Work that has started is not affected."""

from muster.core.state.agenda import Change
from muster.core.state.backlog import Ask
from muster.core.state.gang import Gang
from muster.core.state.whole import State, View
from muster.core.values.model import Owner
from muster.core.values.needs import Need
from muster.core.values.queues import Budget, lineage
from muster.core.values.reasons import OverBudget
from muster.core.values.resources import Amounts
from muster.core.values.timing import Timing


def follow_budgets(state: State) -> None:
    """Brings the counts up to date, and wakes all work if a budget has been spent or renewed."""
    spending, work, accounts = state.spending, state.agenda.spending, state.ledger.accounts
    if spending.counted_for is not accounts:
        spending.counted_for = accounts
        work.due.update(dict.fromkeys(spending.records))
        work.due.update((path, None) for path, queue in accounts.queues.items() if queue.spec.budgets)
    spent_before = spending.spent
    for path in work.take():
        before = spending.records.get(path)
        until = spending.update(path, accounts.queues.get(path), state.now)
        work.sleep(path, ((Need.USAGE, path),) if path in spending.records else (), until)
        if spending.records.get(path) != before:
            state.agenda.queues.due[path] = None
    if spending.spent is not spent_before:
        state.agenda.note(Change.RULES_CHANGED)


def spent_for(state: View, gang: Gang) -> tuple[tuple[str, Budget], ...]:
    """Returns the spent budgets that bind the gang, each with its queue."""
    if not state.spending.spent or gang.clock.has_run or gang.members.running:
        return ()
    return _spent_above(state, gang.owner)


def _spent_above(state: View, owner: Owner) -> tuple[tuple[str, Budget], ...]:
    return tuple((path, budget) for path in lineage(owner.queue) for budget in state.spending.spent.get(path, ()))


def is_opportunistic(state: View, owner: Owner, timing: Timing, request: Amounts) -> bool:
    """Whether new work is opportunistic: because it says so, its queue says so, or a budget that it uses is spent."""
    if timing.opportunistic or state.ledger.accounts.leaf(owner).properties.opportunistic:
        return True
    return bool(state.spending.spent) and any(budget.resource in request for _, budget in _spent_above(state, owner))


def makes_opportunistic(state: View, gang: Gang, request: Amounts) -> bool:
    """Whether the request uses a spent budget. A budget on one flavor leaves the gang's other choices as they are."""
    return any(budget.resource in request for _, budget in spent_for(state, gang))


def why_it_waits(state: View, ask: Ask) -> OverBudget | None:
    """Returns the spent budget for which the ask has to wait longest, if there is one."""
    if ask.is_repair:
        return None
    found = [
        OverBudget(path, budget, budget.per.around(state.now)[1])
        for path, budget in spent_for(state, ask.gang)
        if budget.waits and budget.resource in ask.request
    ]
    return max(found, key=lambda reason: reason.until, default=None)
