"""The run times of earlier work, from which the run time of new work is estimated."""

import hashlib
from functools import lru_cache
from statistics import median
from typing import NamedTuple

from muster.core.state.agenda import Agenda, Change
from muster.core.values.model import Owner
from muster.core.values.resources import Resources
from muster.core.values.timing import FIRST_GUESS, NEVER, HistoryRecord, Timing

_KEYS_KEPT, _LONGEST_KEY = 4000, 80  # So that the record stays well below the size of an object.
_OWN_RUNS, _QUEUE_RUNS = 2, 15
_SHORTEST = 1.0
_FORECASTS = "forecasts"  # The key of the latest real waits, each as a multiple of the wait that was first forecast.
_FORECASTS_KEPT, _FORECASTS_NEEDED, _WIDEST_MARGIN = 100, 20, 3.0


class Estimate(NamedTuple):
    seconds: float | None  # None for a service that has no limit.
    keys: tuple[str, ...] = ()  # The keys of the history under which a new run could change it.
    source: str = ""  # The one of those keys that it comes from, if any.


class History:
    def __init__(self, agenda: Agenda) -> None:
        self.saved_at = float("-inf")
        self._runs: dict[str, tuple[float, ...]] = {}  # The least recently used first.
        self._agenda = agenda

    def restore(self, record: HistoryRecord) -> None:
        self._runs = dict(record.runs)

    def record(self) -> HistoryRecord:
        return HistoryRecord(dict(self._runs))

    def note(self, owner: Owner, timing: Timing, like: str, seconds: float) -> None:
        own = (*_keys_of_like_runs(owner, timing, like), _key("user", owner.user))
        for key, count in {**dict.fromkeys(own, _OWN_RUNS), _key("queue", owner.queue): _QUEUE_RUNS}.items():
            self._runs[key] = (*self._runs.pop(key, ()), max(round(seconds, 1), _SHORTEST))[-count:]
            self._agenda.note(Change.ESTIMATE_CHANGED, key)
        while len(self._runs) > _KEYS_KEPT:
            del self._runs[next(iter(self._runs))]
        self._agenda.note(Change.HISTORY_CHANGED)

    def note_start(self, forecast_wait: float, real_wait: float) -> None:
        ratio = round(min(real_wait / forecast_wait, _WIDEST_MARGIN), 2)
        self._runs[_FORECASTS] = (*self._runs.pop(_FORECASTS, ()), ratio)[-_FORECASTS_KEPT:]

    def margin(self) -> float:
        """Returns the factor on a forecast wait that would have covered four in five of the latest starts."""
        ratios = sorted(self._runs.get(_FORECASTS, ()))
        return max(ratios[len(ratios) * 4 // 5], 1) if len(ratios) >= _FORECASTS_NEEDED else 1

    def estimate(self, owner: Owner, timing: Timing, like: str, limit: float | None) -> Estimate:
        """Goes by like runs, or else the limit, the user's other runs, the queue's runs, or a guess."""
        if timing.service:
            return Estimate(limit)
        keys = _keys_of_like_runs(owner, timing, like)
        if not limit:
            keys += (_key("user", owner.user),)
        for index, key in enumerate(keys):
            if self._runs.get(key):
                return Estimate(min(self.seconds_from(key), limit or NEVER), keys[: index + 1], key)
        if limit:
            return Estimate(limit, keys)
        of_queue = _key("queue", owner.queue)
        return Estimate(self.seconds_from(of_queue), (*keys, of_queue), of_queue)

    def seconds_from(self, key: str) -> float:
        """Returns the estimate that the runs under one key give."""
        runs = self._runs.get(key, ())
        return median(runs or [FIRST_GUESS]) if key.startswith("queue:") else max(runs, default=0)


@lru_cache(maxsize=4096)
def key_of_like_runs(user: str, request: Resources, limit: float | None) -> str:
    """Returns the key of the runs that have the same user, size and limit, on whichever flavor."""
    size = sorted((name, amount) for name, amount in request.items() if "@" not in name)
    return f"like:{hashlib.sha256(ascii((user, size, float(limit or 0))).encode()).hexdigest()[:16]}"


def _keys_of_like_runs(owner: Owner, timing: Timing, like: str) -> tuple[str, ...]:
    recurring = _key("job", f"{owner.namespace}/{timing.series}") if timing.series else ""
    return tuple(filter(None, (recurring, like)))


def _key(kind: str, name: str) -> str:
    is_plain = len(name) <= _LONGEST_KEY and name.isascii() and name.isprintable()
    return f"{kind}:{name if is_plain else hashlib.sha256(name.encode(errors='replace')).hexdigest()[:32]}"
