"""The part of a cluster that one view of the page shows, so that an answer is small however large the cluster is."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import TypeVar

from muster.core.values.queues import ROOT, lineage, parent_of
from muster.kube.client import Json
from muster.views import work
from muster.views.queues import flags
from muster.views.records import bars
from muster.views.work import Row

T = TypeVar("T")
ROWS_AT_FIRST = {"waiting": 10, "queues": 100, "running": 10, "planned": 10, "bookings": 5, "preemptions": 5}
_OPEN_UP_TO = 60  # A larger tree starts folded.


@dataclass(frozen=True)
class Query:
    """The search, the folded queues, the open row and the lengths of the lists, as the page's address gives them."""

    search: str = ""
    folded: Collection[str] = ()
    unfolded: Collection[str] = ()
    opened: str = ""
    rows: dict[str, int] = field(default_factory=dict)

    @cached_property
    def words(self) -> list[str]:
        return self.search.lower().split()

    def finds(self, *texts: str | None) -> bool:
        return all(map(_searchable(*texts).__contains__, self.words))


@dataclass(frozen=True)
class Contents:
    queues: list[Json]
    rows: list[Row]
    preemptions: list[Json]

    @cached_property
    def flags(self) -> dict[str, list[str]]:
        return {each["path"]: flags(each) for each in self.queues}

    @cached_property
    def texts(self) -> list[str]:
        return [_searchable(*_texts(row)) for row in self.rows]

    @cached_property
    def totals(self) -> Json:
        since = (row.since for row in self.rows if row.waits and row.since)
        return {
            "waiting": sum(row.waiting for row in self.rows),
            "running": sum(row.running for row in self.rows),
            "held": sum(row.held for row in self.rows),
            "oldest": min(since, default=None),
            "preemptions": len(self.preemptions),
            "cluster": bars(self.queues[0], self.queues[0]) if self.queues else [],
        }


def select(contents: Contents, query: Query) -> Json:
    rows, preemptions = contents.rows, contents.preemptions
    if query.words:
        rows = [row for row, text in zip(rows, contents.texts, strict=True) if all(map(text.__contains__, query.words))]
        keys = ("namespace", "victim", "victimJob", "name", "queue", "for", "forJob", "forQueue", "booking", "message")
        preemptions = [each for each in preemptions if query.finds(*map(each.__getitem__, keys))]
    waiting = [row for row in rows if row.waits]
    lists = {
        "waiting": waiting,
        "running": sorted((row for row in rows if row.running), key=_soonest_end),
        "planned": sorted((row for row in waiting if row.reserved or row.expected_start), key=_soonest_start),
    }
    involved = {row.queue for row in rows} | {each["queue"] or "" for each in preemptions} if query.words else set()
    return {
        "totals": contents.totals,
        **{name: _work(each, name, query) for name, each in lists.items()},
        "queues": _tree(contents, query, involved),
        "bookings": _first(_bookings(contents, query), "bookings", query, dict),
        "preemptions": _first(preemptions, "preemptions", query, dict),
    }


def _bookings(contents: Contents, query: Query) -> list[Json]:
    found = contents.queues[0].get("bookings", ()) if contents.queues else ()
    return [
        each
        for each in found
        if query.finds("booking", each["name"], each.get("queue") or "maintenance", *each.get("picked", ()))
    ]


def _searchable(*texts: str | None) -> str:
    return " ".join(filter(None, texts)).lower()


def _texts(row: Row) -> tuple[str, ...]:
    applies = {"waiting": row.waits, "running": row.running, "reserved": row.reserved}
    states = (state for state, is_so in applies.items() if is_so)
    return (
        f"{row.namespace}/{row.name}",
        row.id,
        row.job,
        row.gang,
        row.queue,
        row.user,
        row.phase,
        row.aliases,
        *states,
    )


def _soonest_end(row: Row) -> tuple[float, float]:
    return row.estimate_ends or row.limit_ends or inf, row.started or 0


def _soonest_start(row: Row) -> tuple[bool, float]:
    return not row.reserved, row.expected_start or inf


def _first(items: Sequence[T], name: str, query: Query, shown: Callable[[T], Json]) -> Json:
    return {"rows": [*map(shown, items[: query.rows.get(name, ROWS_AT_FIRST[name])])], "total": len(items)}


def _work(rows: list[Row], name: str, query: Query) -> Json:
    """Returns the first rows of a list, and the open row however far down it is."""
    found = _first(rows, name, query, work.as_json)
    found["rows"] += [work.as_json(row) for row in rows[len(found["rows"]) :] if row.id == query.opened]
    return found


def _tree(contents: Contents, query: Query, involved: set[str]) -> Json:
    queues, flags_of = contents.queues, contents.flags
    parents = set(map(parent_of, flags_of))
    if query.words:  # A search looks into folded branches, and shows the ancestors of what it finds.
        found = (path for path in flags_of if path in involved or query.finds(path, *flags_of[path]))
        kept, unfolded = {step for path in found for step in lineage(path)}, dict[str, bool]()
    else:
        by_default = len(queues) <= _OPEN_UP_TO
        unfolded = {p: p not in query.folded and (by_default or p == ROOT or p in query.unfolded) for p in parents}
        kept = {path for path in flags_of if all(map(unfolded.get, lineage(parent_of(path))))}
    below = Counter((step, flag) for path in flags_of for flag in flags_of[path] for step in lineage(parent_of(path)))
    kinds = sorted({flag for _, flag in below})

    def shown(queue: Json) -> Json:
        path = queue["path"]
        hidden = [f"{below[path, flag]} {flag} below" for flag in kinds if below[path, flag]]
        own = {key: value for key, value in queue.items() if key != "bookings"}  # They have a list of their own.
        return own | {
            "bars": bars(queue, queues[0]),
            "flags": flags_of[path] + hidden if unfolded.get(path) is False else flags_of[path],
            "parent": path in parents,
            "unfolded": unfolded.get(path),
        }

    return _first([each for each in queues if each["path"] in kept], "queues", query, shown)
