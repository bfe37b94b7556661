"""The long answer to "why does it wait?", and who may be told of which work."""

from collections.abc import Iterable
from dataclasses import dataclass, field

WAITS = "waits"  # The state of work that waits for muster, and not for something else.
WOULD_WAIT = "would wait"
WOULD_BE_REFUSED = "would be refused"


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
    kept_for: list[str] = field(default_factory=list)  # The holders of the reservations that keep it back.
    story: list[str] = field(default_factory=list)  # What has happened to a job that has ended, each with its time.


class Viewer:
    """Whoever an answer is for. An answer names a namespace, or anything in it, only if `sees` allows that."""

    def __init__(self, namespaces: Iterable[str] | None = None) -> None:
        """Without `namespaces`, the viewer sees the whole cluster."""
        self._namespaces = None if namespaces is None else frozenset(namespaces)
        self.hidden: dict[str, None] = {}  # The namespaces that were left out, in the order in which they came up.

    @property
    def sees_all(self) -> bool:
        return self._namespaces is None

    def sees(self, namespace: str) -> bool:
        if self._namespaces is None or namespace in self._namespaces:
            return True
        self.hidden[namespace] = None
        return False
