"""Decides when to forecast expected starts again, and which of them have moved enough to be worth a write."""

from statistics import median

from muster.core.gangs.aside import guarded
from muster.core.policy.expected_starts import Forecast
from muster.core.state.backlog import Ask
from muster.core.state.whole import State
from muster.core.values.timing import NEVER, Basis, ExpectedStart

_ASKS_AHEAD = 100
_PAUSE_PER_ASK, _PAUSE_PER_STEP, _PAUSE_PER_LANE = 0.5, 0.01, 0.05
_PAUSE_PART = 0.1  # The part of the median wait that is added to the pause, if the forecast is full.
_NOTICEABLE, _NOTICEABLE_PART = 30.0, 0.2


def forecast(state: State, most: int, up_to: Ask | None = None) -> Forecast:
    """Returns the expected starts of the first `most` asks, or of those up to the given one."""
    result = Forecast(state, most, up_to)
    for ask in result.asks:
        if ask.gang not in state.aside:
            guarded(state, ask.gang, lambda _, each: result.place(each), ask)
    return result


def publish_expected_starts(state: State) -> None:
    work, backlog = state.agenda.forecast, state.backlog
    if not work.take() or not (backlog.lanes or backlog.expected):
        return
    if state.now < backlog.forecasts_at and backlog.lanes:
        work.sleep(None, until=backlog.forecasts_at)
        return
    result = forecast(state, _ASKS_AHEAD)
    for ask, wait in result.plain_waits.items():
        ask.first_forecast = ask.first_forecast or (state.now, wait)
    published, backlog.expected = backlog.expected, {}
    for ask, start in result.starts.items():
        holder = ask.gang.key, ask.name
        before = published.pop(holder, None)
        if before and _is_still_good(before, start, state.now):
            backlog.expected[holder] = before
        else:
            backlog.expected[holder] = state.decision.expected_starts[holder] = start
            state.agenda.stale_status.due[ask.gang] = None
    state.agenda.stale_status.due.update((state.gangs[key], None) for key, _ in published if key in state.gangs)
    backlog.forecasts_at = state.now + _pause_after(result, state.now) + _PAUSE_PER_LANE * len(backlog.lanes)
    work.sleep(None, until=min((each.at for each in backlog.expected.values() if each.at > state.now), default=NEVER))


def _is_still_good(published: ExpectedStart, start: ExpectedStart, now: float) -> bool:
    is_near = abs(start.at - published.at) <= max(_NOTICEABLE, _NOTICEABLE_PART * (start.at - now))
    return is_near and published.at > now and published.basis in (start.basis, Basis.HISTORY)


def _pause_after(result: Forecast, now: float) -> float:
    """Returns how long to go without a new forecast. It grows with the work that one takes, and with the waits."""
    pause = _PAUSE_PER_ASK * len(result.asks) + _PAUSE_PER_STEP * result.steps_taken
    if result.starts:
        wait = median(each.at for each in result.starts.values()) - now
        pause += _PAUSE_PART * wait * (len(result.starts) / _ASKS_AHEAD) ** 2
    return pause
