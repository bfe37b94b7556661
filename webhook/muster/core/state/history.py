"""The run times of earlier work, from which the run time of new work is estimated."""

import hashlib
from statistics import median

from muster.core.state.agenda import Agenda, Change
from muster.core.values.model import Owner
from muster.core.values.timing import HistoryRecord, Timing

_KEYS_KEPT, _LONGEST_KEY = 4000, 80  # So that the record stays well below the size of an object.
_OWN_RUNS, _QUEUE_RUNS = 2, 15
_SHORTEST = 1.0


class History:
    def __init__(self, agenda: Agenda) -> None:
        self.saved_at = float("-inf")
        self._runs: dict[str, tuple[float, ...]] = {}  # The least recently used first.
        self._agenda = agenda

    def restore(self, record: HistoryRecord) -> None:
        self._runs = dict(record.runs)

    def record(self) -> HistoryRecord:
        return HistoryRecord(dict(self._runs))

    def note(self, owner: Owner, timing: Timing, seconds: float) -> None:
        kept = {**dict.fromkeys(_own_keys(owner, timing), _OWN_RUNS), _key("queue", owner.queue): _QUEUE_RUNS}
        for key, count in kept.items():
            self._runs[key] = (*self._runs.pop(key, ()), max(round(seconds, 1), _SHORTEST))[-count:]
            self._agenda.note(Change.ESTIMATE_CHANGED, key)
        while len(self._runs) > _KEYS_KEPT:
            del self._runs[next(iter(self._runs))]
        self._agenda.note(Change.HISTORY_CHANGED)

    def estimate(self, owner: Owner, timing: Timing, limit: float | None) -> float | None:
        """Returns the expected run time. That is None for a service without a limit, and if nothing is known."""
        if timing.service:
            return limit
        for key in _own_keys(owner, timing):
            if runs := self._runs.get(key):
                return min(max(runs), limit or max(runs))
        runs = None if limit else self._runs.get(_key("queue", owner.queue))
        return median(runs) if runs else limit


def keys_of(owner: Owner, timing: Timing) -> tuple[str, ...]:
    """Returns every key of the history that the work's estimate can depend on."""
    return *_own_keys(owner, timing), _key("queue", owner.queue)


def _own_keys(owner: Owner, timing: Timing) -> tuple[str, ...]:
    user = _key("user", owner.user)
    return (_key("job", f"{owner.namespace}/{timing.series}"), user) if timing.series else (user,)


def _key(kind: str, name: str) -> str:
    is_plain = len(name) <= _LONGEST_KEY and name.isascii() and name.isprintable()
    return f"{kind}:{name if is_plain else hashlib.sha256(name.encode(errors='replace')).hexdigest()[:32]}"
