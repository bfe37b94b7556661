"""How far ahead bookings and budgets can change what becomes of work."""

import math

from muster.core.values.dates import Period
from muster.core.values.queues import Tree

_LONGEST_CYCLE = 366 * 86400


class Horizon:
    def __init__(self, tree: Tree) -> None:
        specs = [*tree.queues.values(), *(spec.template for spec in tree.queues.values() if spec.template)]
        self.periods: set[Period] = {budget.per for spec in specs for budget in spec.budgets}
        self._last_new = max((each.start + each.duration for each in tree.bookings), default=None)
        repeats = [round(each.every) for each in tree.bookings if each.every]
        # After this long, the repeating bookings fall as they did before.
        self._cycle = max(min(math.lcm(*repeats), _LONGEST_CYCLE), *repeats) if repeats else 0

    def after(self, moment: float) -> float | None:
        """Returns a time by which work that waits from `moment` on has had every chance that a date can give it.

        By then each budget has been renewed, each booking has been open, and those that repeat have gone round twice:
        once to reach the longest gap between them, and once to run in it. None means that no date matters.
        """
        moments = [period.around(moment)[1] for period in self.periods]
        if self._last_new is not None:
            moments.append(max(self._last_new, moment))
        return max(moments) + 2 * self._cycle if moments else None
