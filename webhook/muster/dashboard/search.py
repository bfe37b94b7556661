"""The page's search. Words match whole words, and `user:`, `queue:` and `namespace:` match exactly."""

import re
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")
_FIELDS = ("namespace", "queue", "user")
_LONGEST = 600


def searchable(*texts: str | None) -> str:
    return " ".join(filter(None, texts)).lower()


class Search:
    def __init__(self, text: str = "") -> None:
        self.text = text[:_LONGEST].strip()
        self.words: list[str] = []
        self.exact: dict[str, str] = {}
        for word in re.findall(r'\w+:"[^"]*"|\S+', self.text):
            name, _, value = word.partition(":")
            if name in _FIELDS and value:
                self.exact[name] = value.strip('"')
            else:
                self.words.append(word.lower())

    def allows(self, namespace: str | None = None, queue: str | None = None, user: str | None = None) -> bool:
        """Whether the exact terms allow these values. None matches any term, and a queue includes those below it."""
        wanted = self.exact.get("queue")
        if wanted and queue is not None and f".{wanted}.".lower() not in f".{queue}.".lower():
            return False
        given = {"namespace": namespace, "user": user}
        return all(value is None or self.exact.get(name, value) == value for name, value in given.items())

    def among(self, items: Sequence[T], texts: Sequence[str]) -> list[T]:
        """Returns the items whose text has every word.

        A word that is nowhere whole may begin a longer one, as it does while it is typed. So `team-1` finds `team-10`
        only if there is no `team-1`, and `over` never finds `discovery`.
        """
        kept = set(range(len(items)))
        for word in self.words:
            begins, whole = (re.compile(rf"(?<![^\W_]){re.escape(word)}{end}") for end in ("", r"(?![^\W_])"))
            found = [n for n, text in enumerate(texts) if word in text and begins.search(text)]
            kept.intersection_update([n for n in found if whole.search(texts[n])] or found)
        return [items[n] for n in sorted(kept)]
