"""The part of a cluster that one page shows, so that an answer is small however large the cluster is."""

import heapq
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any, TypeVar

from muster.core.values.queues import ROOT, lineage, parent_of
from muster.dashboard.contents import Contents, address_of
from muster.dashboard.search import Search, searchable
from muster.kube.client import Json
from muster.views import work
from muster.views.records import bars
from muster.views.work import Row

T = TypeVar("T")
ROWS_AT_FIRST = {
    "waiting": 10,
    "running": 10,
    "ended": 10,
    "planned": 10,
    "queues": 100,
    "budgets": 6,
    "preemptions": 5,
}
_OPEN_UP_TO = 60  # A larger tree starts folded.
_OF_A_PREEMPTION = ("name", "queue", "user", "for", "forJob", "forQueue", "booking", "message")


@dataclass(frozen=True)
class Query:
    """What the page's address says."""

    search: Search = field(default_factory=Search)
    who: str = ""  # "me" or "all". Without it, a viewer gets their own jobs unless they have none or are searching.
    folded: Collection[str] = ()
    unfolded: Collection[str] = ()
    rows: dict[str, int] = field(default_factory=dict)

    def length_of(self, name: str) -> int:
        return self.rows.get(name, ROWS_AT_FIRST[name])


def row_as_json(row: Row) -> Json:
    return work.as_json(row) | {"address": address_of(row), "waits": row.waits, "story": ()}


def job_page(contents: Contents, address: str) -> Json:
    row = contents.job(address)
    return {"job": row_as_json(row) | {"story": row.story} if row else None}


def jobs_page(contents: Contents, query: Query, user: str) -> Json:
    own, rows = contents.by_user.get(user, []) if user else [], contents.found_by(query.search)
    who = query.who or ("me" if own and not query.search.text else "all")
    if who == "me":
        rows = [row for row in rows if row.user == user] if query.search.text else own
    live = [row for row in rows if not row.ended]
    waiting = [row for row in live if row.waits]
    running = [row for row in live if not row.waits]
    ended = [row for row in rows if row.ended]
    return {
        "who": who,
        "hasOwn": bool(own),
        "hasAny": bool(contents.rows),
        "waiting": _jobs(waiting, "waiting", query, lambda row: row.since or inf)
        | {"pods": sum(row.waiting for row in live)},
        "running": _jobs(running, "running", query, lambda row: (row.phase != "Stopping", -(row.started or 0)))
        | {"pods": sum(row.running for row in live)},
        "ended": _jobs(ended, "ended", query, lambda row: -(row.ended or 0))
        | {"states": Counter(row.state.value for row in ended)},
    }


def timeline_page(contents: Contents, query: Query) -> Json:
    live = [row for row in contents.found_by(query.search) if not row.ended]
    planned = [row for row in live if row.waits and row.expected_start]
    root: Json = contents.queues[0] if contents.queues else {}
    return {
        "running": _jobs([row for row in live if row.running], "running", query, _soonest_end),
        "planned": _jobs(planned, "planned", query, lambda row: row.expected_start),
        "bookings": root.get("bookings", ()),  # The page shows these while the leader does not answer.
    }


def queues_page(contents: Contents, query: Query) -> Json:
    search, preemptions = query.search, contents.preemptions
    preemptions = [
        each
        for each in search.among(preemptions, [*map(_text_of_preemption, preemptions)])
        if search.allows(each["namespace"], each["queue"] or "", each["user"] or "")
    ]
    found = None
    if search.text:
        found = {row.queue for row in contents.found_by(search)} | {each["queue"] or "" for each in preemptions}
        if search.exact.keys() <= {"queue"}:
            texts = [searchable(path, *flags) for path, flags in contents.flags.items()]
            found |= {path for path in search.among([*contents.flags], texts) if search.allows(queue=path)}
        found = {step for path in found for step in lineage(path)}
    budgets = [
        budget | {"queue": queue["path"]}
        for queue in contents.queues
        for budget in queue.get("budgets", ())
        if found is None or queue["path"] in found
    ]
    budgets.sort(key=lambda each: each["leftHours"] / (each["hours"] or 1))
    return {
        "queues": _tree(contents, query, found),
        "budgets": _first(budgets, "budgets", query, dict),
        "preemptions": _first(preemptions, "preemptions", query, dict),
    }


def _text_of_preemption(each: Json) -> str:
    victims = (f"{each['namespace']}/{each[key]}" for key in ("victim", "victimJob") if each[key])
    return searchable(*victims, *(each[key] for key in _OF_A_PREEMPTION))


def _soonest_end(row: Row) -> tuple[float, float]:
    return row.stops_at or row.estimate_ends or row.limit_ends or inf, row.started or 0


def _jobs(rows: list[Row], name: str, query: Query, order: Callable[[Row], Any]) -> Json:
    first = heapq.nsmallest(query.length_of(name), rows, key=order)
    return {"rows": [*map(row_as_json, first)], "total": len(rows)}


def _first(items: Sequence[T], name: str, query: Query, shown: Callable[[T], Json]) -> Json:
    return {"rows": [*map(shown, items[: query.length_of(name)])], "total": len(items)}


def _tree(contents: Contents, query: Query, found: set[str] | None) -> Json:
    queues, flags_of = contents.queues, contents.flags
    parents = set(map(parent_of, flags_of))
    if found is not None:  # A search looks into folded branches, and shows the ancestors of what it finds.
        kept, unfolded = found, dict[str, bool]()
    else:
        by_default = len(queues) <= _OPEN_UP_TO
        unfolded = {p: p not in query.folded and (by_default or p == ROOT or p in query.unfolded) for p in parents}
        kept = {path for path in flags_of if all(map(unfolded.get, lineage(parent_of(path))))}
    below = Counter((step, flag) for path in flags_of for flag in flags_of[path] for step in lineage(parent_of(path)))
    kinds = sorted({flag for _, flag in below})

    def shown(queue: Json) -> Json:
        path = queue["path"]
        hidden = [f"{below[path, flag]} {flag} below" for flag in kinds if below[path, flag]]
        own = {key: value for key, value in queue.items() if key not in ("bookings", "budgets")}
        return own | {
            "bars": bars(queue, queues[0]),
            "flags": flags_of[path] + hidden if unfolded.get(path) is False else flags_of[path],
            "parent": path in parents,
            "unfolded": unfolded.get(path),
        }

    return _first([each for each in queues if each["path"] in kept], "queues", query, shown)
