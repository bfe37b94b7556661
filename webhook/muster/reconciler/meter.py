"""Adds up resource-seconds by day, queue, namespace and user. It reads no clock and makes no request."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from muster.core.values.actions import Charge
from muster.core.values.model import Owner
from muster.core.values.resources import Amounts, Tally, add, tally
from muster.reconciler.usage_records import DAY, OTHERS, Row, Sheet, Who

_ROWS_A_SHARD, _RESOURCES_A_ROW = 2000, 24  # So that a record stays below the size of an object.
Page = tuple[int, int]  # A day and a shard.


@dataclass(slots=True)
class _Rate:
    since: float
    using: Tally = field(default_factory=tally)
    holding: Tally = field(default_factory=tally)


class Meter:
    def __init__(self) -> None:
        self.changed: dict[Page, None] = {}
        self.changed_namespaces: dict[tuple[int, str], None] = {}
        self._rows: dict[Page, dict[Who, Row]] = defaultdict(dict)
        self._of_namespace: dict[tuple[int, str], list[Row]] = defaultdict(list)
        self._rates: dict[int, dict[Who, _Rate]] = defaultdict(dict)  # By shard.

    def recover(
        self,
        stored: Mapping[Page, Sheet],
        live: Iterable[Charge],
        ended: Iterable[tuple[Charge, float]],
        last_led: float,
        now: float,
    ) -> None:
        """Fills the gap since each sheet was written from the pods. One that is gone ran until `last_led` at least."""
        for (day, _), sheet in stored.items():
            for row in sheet.rows:
                own = self._row(day, row.who)
                own.used, own.seats, own.preempted = dict(row.used), dict(row.seats), dict(row.preempted)
        latest = {shard: sheet for (_, shard), sheet in sorted(stored.items(), key=lambda item: item[0])}
        vanished = {row.who: Counter(row.using) for sheet in latest.values() for row in sheet.rows if row.using}

        def fill(who: Who, amounts: Amounts, start: float, end: float) -> None:
            for day in range(max(int(start // DAY), int(now // DAY) - 1), int(end // DAY) + 1):
                since = max(start, stored[day, who.shard].as_of if (day, who.shard) in stored else day * DAY)
                self._add(day, who, "used", amounts, min(end, (day + 1) * DAY) - since)

        live = list(live)
        for charge, end in (*((each, now) for each in live if not each.is_seat), *ended):
            who = _who(charge.owner)
            as_of = latest[who.shard].as_of if who.shard in latest else now
            start = as_of if charge.since is None else charge.since
            fill(who, charge.amounts, start, min(end, now))
            if who in vanished and start <= as_of < end:
                vanished[who].subtract(charge.amounts)
        for who, amounts in vanished.items():
            fill(who, +amounts, latest[who.shard].as_of, min(last_led, now))
            self._touch(int(latest[who.shard].as_of // DAY), who)
        for charge in live:
            self.note(charge.owner, charge.amounts, 1, now, is_seat=charge.is_seat)

    def note(self, owner: Owner, amounts: Amounts, times: int, now: float, *, is_seat: bool) -> None:
        who = _who(owner)
        rate = self._rates[who.shard].setdefault(who, _Rate(now))
        self._settle(who, rate, now)
        add(rate.holding if is_seat else rate.using, amounts, times)
        self._row(int(now // DAY), who)
        self._touch(int(now // DAY), who)
        if not any(rate.using.values()) and not any(rate.holding.values()):
            del self._rates[who.shard][who]

    def preempted(self, charge: Charge, now: float) -> None:
        self._add(int(now // DAY), _who(charge.owner), "preempted", charge.amounts, now - (charge.since or now))

    def settle(self, now: float) -> None:
        """Brings all that runs up to date, and forgets the days that are over and written."""
        for who, rate in (each for rates in self._rates.values() for each in rates.items()):
            self._settle(who, rate, now)
        for page in [page for page in self._rows if page[0] < now // DAY - 1]:
            del self._rows[page]
        for key in [key for key in self._of_namespace if key[0] < now // DAY - 1]:
            del self._of_namespace[key]

    def size(self, page: Page) -> int:
        return len(self._rows.get(page, ()))

    def sheet(self, page: Page, now: float) -> Sheet:
        return self._sheet(page[0], list(self._rows[page].values()), now)

    def namespace_sheet(self, day: int, namespace: str, now: float) -> Sheet:
        return self._sheet(day, list(self._of_namespace.get((day, namespace), ())), now)

    def _sheet(self, day: int, rows: list[Row], now: float) -> Sheet:
        for row in rows:
            if rate := self._rates[row.who.shard].get(row.who):
                self._settle(row.who, rate, now, quietly=True)
            current = rate if rate and day == now // DAY else _Rate(now)
            row.using, row.holding = ({n: a for n, a in each.items() if a} for each in (current.using, current.holding))
        return Sheet(min(now, (day + 1) * DAY), rows)

    def _settle(self, who: Who, rate: _Rate, now: float, *, quietly: bool = False) -> None:
        for day in range(int(rate.since // DAY), int(now // DAY) + 1) if now > rate.since else ():
            seconds = min(now, (day + 1) * DAY) - max(rate.since, day * DAY)
            is_known = quietly and rate.since // DAY == now // DAY
            self._add(day, who, "used", rate.using, seconds, quietly=is_known)
            self._add(day, who, "seats", rate.holding, seconds, quietly=is_known)
        rate.since = max(now, rate.since)

    def _add(self, day: int, who: Who, column: str, amounts: Amounts, seconds: float, *, quietly: bool = False) -> None:
        if seconds > 0 and any(amounts.values()):
            sums: dict[str, float] = getattr(self._row(day, who), column)
            for name, amount in amounts.items():
                if amount and (name in sums or len(sums) < _RESOURCES_A_ROW):
                    sums[name] = round(sums.get(name, 0) + amount * seconds, 3)
            if not quietly:
                self._touch(day, who)

    def _row(self, day: int, who: Who) -> Row:
        rows = self._rows[day, who.shard]
        if who not in rows and len(rows) >= _ROWS_A_SHARD and OTHERS not in who:
            return self._row(day, Who(OTHERS, OTHERS, OTHERS))
        if who not in rows:
            rows[who] = Row(who)
            self._of_namespace[day, who.namespace].append(rows[who])
        return rows[who]

    def _touch(self, day: int, who: Who) -> None:
        who = self._row(day, who).who
        self.changed[day, who.shard] = self.changed_namespaces[day, who.namespace] = None


def _who(owner: Owner) -> Who:
    return Who(owner.queue, owner.namespace, owner.user[:253])
