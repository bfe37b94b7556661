"""The long answer to "why does it wait?"."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from muster.core.values.resources import Tally, show

HOLDERS_SHOWN = 5


@dataclass(slots=True)
class Explanation:
    subject: str
    state: str
    queue: str = ""
    cause: str = ""
    numbers: str = ""
    place: str = ""
    share: str = ""
    holders: list[str] = field(default_factory=list)
    preemption: str = ""
    remedy: str = ""
    note: str = ""
    code: str = ""  # The code of the cause, for programs.
    expected_start: float | None = None
    expected_from: str = ""  # What the expected start is based on, or why it is unknown.
    limit_to_pass: float | None = None  # In seconds, for work that is kept back for a reservation.
    flavors: list[str] = field(default_factory=list)  # Why it waits on each, where it has a choice.
    since: float | None = None  # When it was submitted.
    warnings: list[str] = field(default_factory=list)  # From admission, for work that is not submitted yet.


def largest_holders(held: dict[str, Tally], resources: Iterable[str]) -> list[str]:
    wanted = list(resources)
    relevant = {who: {name: amounts[name] for name in wanted if amounts[name]} for who, amounts in held.items()}
    ranked = sorted(filter(relevant.get, relevant), key=lambda who: ([-held[who][name] for name in wanted], who))
    more = [f"{len(ranked) - HOLDERS_SHOWN} more"] if ranked[HOLDERS_SHOWN:] else []
    return [f"{who} holds {show(relevant[who])}" for who in ranked[:HOLDERS_SHOWN]] + more
