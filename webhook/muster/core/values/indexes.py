"""Updates for dicts that serve as counters or ordered sets. Empty entries are deleted, since keys come and go."""

from typing import Any, TypeVar

from muster.core.values.resources import Amount, Amounts, Tally, add, tally

K = TypeVar("K")
N = TypeVar("N", int, Amount)
# An empty index that many owners share, to save memory. Never add to it: begin with `index = index or {}`.
EMPTY: dict[Any, Any] = {}


def count(counts: dict[K, N], key: K, change: N) -> N:
    """Adds `change` to the key's count, and returns the new count."""
    if result := counts.get(key, 0) + change:
        counts[key] = result
    else:
        counts.pop(key, None)
    return result


def add_under(tallies: dict[K, Tally], key: K, amounts: Amounts, times: int) -> None:
    add(tallies.setdefault(key, tally()), amounts, times)
    if not any(tallies[key].values()):
        del tallies[key]


def mark(items: dict[K, None], item: K, is_in: bool) -> None:
    if is_in:
        items[item] = None
    else:
        items.pop(item, None)


def discard_under(index: dict[K, dict[Any, Any]], key: K, item: object) -> None:
    del index[key][item]
    if not index[key]:
        del index[key]
