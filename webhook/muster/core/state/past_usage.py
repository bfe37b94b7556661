"""Usage that decays with fairshare.half-life, for queues and for the users of a fair leaf.

Each entry is a moving average of what was in use. It needs no sampling, as it is updated whenever the usage changes.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from muster.core.quota.accounts import Queue
from muster.core.room.ledger import Ledger
from muster.core.values.bounds import MAX_RESOURCES
from muster.core.values.model import Owner
from muster.core.values.queues import parent_of
from muster.core.values.records import PastUsage, QueueRecord
from muster.core.values.resources import NOTHING, Amounts, FrozenMap, Tally, add, tally, total

# In half-lives. Work counts as if it ran at least this long, or else one burst would take all free room.
_LOOK_AHEAD = 1 / 16
FORGOTTEN_AFTER, RESOLUTION = 10, 0.001
_STORED_EVERY = 30.0
_BYTES_STORED = 1_000_000  # For one queue, whose record has to fit in an object.
ITSELF = ""  # In place of a user's name, for the entry of the queue itself.


class DecayingUsage:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._entries: dict[str, dict[str, PastUsage]] = {}  # By queue and user.
        self._stored: dict[str, tuple[float, tuple[PastUsage, ...]]] = {}
        self._shares: dict[str, tuple[PastUsage, float, Amounts, float]] = {}
        self.shortest_half_life = float("inf")
        self._changed: set[str] = set()
        self._accounts: object = None  # The `Accounts` that the entries were last counted for.
        self._is_on = False

    def restore(self, records: Iterable[QueueRecord]) -> None:
        self._entries = {each.path: {entry.user: entry for entry in each.past} for each in records if each.past}
        self._accounts = None

    def catch_up(self, now: float) -> bool:
        """Recounts what is in use from the claims, after a restart or a new tree. Returns whether it did."""
        accounts = self._ledger.accounts
        if accounts is self._accounts:
            return False
        specs = (each for spec in accounts.tree.queues.values() for each in (spec, spec.template) if each)
        self.shortest_half_life = min(filter(None, (spec.properties.half_life for spec in specs)), default=float("inf"))
        self._accounts, self._is_on, self._shares = accounts, self.shortest_half_life < float("inf"), {}
        if not self._is_on:
            self._entries, self._stored = {}, {}
            return True
        parents = set(map(parent_of, self._entries))
        for path, entries in self._entries.items():
            queue = accounts.queue(path, is_parent=path in parents)
            for entry in list(entries.values()):
                self._add(queue, entry.user, {name: -amount for name, amount in entry.using.items()}, now)
        claims = self._ledger.claims.values()
        alike = Counter((claim.owner, claim.charged) for claim in claims if claim.owner and not claim.opportunistic)
        held: dict[Owner, Tally] = defaultdict(tally)
        for (owner, charged), times in alike.items():
            add(held[owner], charged, times)
        for owner, amounts in held.items():
            self.note(owner, amounts, 1, now)
        return True

    def note(self, owner: Owner, amounts: Amounts, times: int, now: float) -> None:
        if not self._is_on:
            return
        change, leaf = {name: amount * times for name, amount in amounts.items()}, self._ledger.accounts.leaf(owner)
        if leaf.properties.fair and leaf.properties.half_life and owner.user:
            self._add(leaf, owner.user, change, now)
        for queue in leaf.lineage():
            if queue.parent and queue.parent.properties.half_life:
                self._add(queue, ITSELF, change, now)

    def of(self, queue: Queue, user: str, now: float) -> Mapping[str, float]:
        if not (entry := self._entries.get(queue.path, {}).get(user)):
            return NOTHING
        half_life = _half_life(queue, user)
        return _average(entry, now + _LOOK_AHEAD * half_life, half_life)

    def share(self, queue: Queue, pool: Amounts, now: float) -> float:
        """Returns the queue's dominant share of the pool. It is cached, because an average moves slowly."""
        entry, known = self._entries.get(queue.path, {}).get(ITSELF), self._shares.get(queue.path)
        if not entry:
            return 0
        if not (known and known[0] is entry and now <= known[1] and known[2] == pool):
            usage = self.of(queue, ITSELF, now)
            share = max((used / pool[name] for name, used in usage.items() if pool.get(name)), default=0)
            known = self._shares[queue.path] = entry, now + RESOLUTION * _half_life(queue, ITSELF), pool, share
        return known[3]

    def to_store(self, queue: Queue, now: float) -> tuple[tuple[PastUsage, ...], float | None]:
        """Returns the entries for the queue's record, and when to call again. Large leaves are updated less often."""
        entries, (at, stored) = self._entries.get(path := queue.path), self._stored.get(path, (float("-inf"), ()))
        if not entries:
            return (), None
        due = at + min(_STORED_EVERY, len(entries) / 10)
        if path in self._changed and now < due:
            return stored, due
        ends: dict[str, float] = {}  # When each user who uses nothing is forgotten.
        if path in self._changed or not queue.applications:
            ends = {e.user: e.at + FORGOTTEN_AFTER * _half_life(queue, e.user) for e in entries.values() if not e.using}
        for user in (user for user, end in ends.items() if now >= end):
            del entries[user]
            self._changed.add(path)
        if path in self._changed:
            self._changed.remove(path)
            stored = self._largest(queue, now)
            self._stored[path] = now, stored
        if not entries:
            del self._entries[path], self._stored[path]
            self._shares.pop(path, None)
        return stored, max(ends.values()) if entries and not queue.applications and ends else None

    def _largest(self, queue: Queue, now: float) -> tuple[PastUsage, ...]:
        """Returns the entries that fit in the queue's record: its own, and then users by their dominant share."""
        capacity = self._ledger.capacity

        def rank(entry: PastUsage) -> tuple[bool, float]:
            usage = self.of(queue, entry.user, now)
            shares = (used / capacity[name] for name, used in usage.items() if capacity.get(name))
            return entry.user != ITSELF, -max(shares, default=0)

        kept, size = [], 0
        for entry in sorted(self._entries[queue.path].values(), key=rank):
            entry = self._with_real_resources(queue, entry)
            size += 100 + 2 * len(entry.user) + sum(len(name) + 30 for name in (*entry.average, *entry.using))
            if size > _BYTES_STORED:
                break
            kept.append(entry)
        return tuple(kept)

    def _with_real_resources(self, queue: Queue, entry: PastUsage) -> PastUsage:
        """Drops most resources that no node or limit has, because pods can invent any number of them."""
        names = entry.average.keys() | entry.using.keys()
        if len(names) <= MAX_RESOURCES:
            return entry
        real = {name for name in names if self._ledger.capacity.get(name) or name in queue.max | queue.guaranteed}
        kept = real.union(sorted(names - real)[:MAX_RESOURCES])
        average = FrozenMap({name: amount for name, amount in entry.average.items() if name in kept})
        using = FrozenMap({name: amount for name, amount in entry.using.items() if name in kept})
        return replace(entry, average=average, using=using)

    def _add(self, queue: Queue, user: str, change: Amounts, now: float) -> None:
        entries = self._entries.setdefault(queue.path, {})
        entry = entries.get(user) or PastUsage(user, now)
        using = FrozenMap({name: amount for name, amount in total((entry.using, change)).items() if amount})
        entries[user] = PastUsage(user, now, FrozenMap(_average(entry, now, _half_life(queue, user))), using)
        self._changed.add(queue.path)


def _half_life(queue: Queue, user: str) -> float:
    """Returns the half-life that applies. A queue's own entry uses its parent's, which orders the siblings."""
    return (queue if user or not queue.parent else queue.parent).properties.half_life


def _average(entry: PastUsage, now: float, half_life: float) -> dict[str, float]:
    kept = 0.5 ** (max(now - entry.at, 0) / half_life) if half_life else 0
    names = entry.average.keys() | entry.using.keys()
    return {name: entry.average.get(name, 0) * kept + entry.using.get(name, 0) * (1 - kept) for name in names}
