"""The leader's answers about nodes and plans, in the form that the page draws."""

from collections import Counter, defaultdict

import msgspec

from muster.core.values.overview import NodeView, SomeWork
from muster.core.values.resources import Amounts, is_in_bytes, unit_size
from muster.dashboard.contents import Contents
from muster.dashboard.selection import row_as_json
from muster.dialects.questions import Answer
from muster.kube.client import Json
from muster.views import nodes as node_views

_HOLDERS_SHOWN, _NODES_NAMED = 50, 20


def room(answer: Answer) -> Json:
    """Returns the sums of each flavor. They name no work, so everyone who may ask the leader gets the same."""
    return {"flavors": [_summary(each) for each in node_views.by_flavor(answer.nodes, answer.now)]}


def node_map(answer: Answer, contents: Contents) -> Json:
    """Returns the sums of each flavor, with its nodes and the jobs on them."""
    by_flavor: dict[str, list[NodeView]] = defaultdict(list)
    for node in answer.nodes:
        by_flavor[node.flavor].append(node)
    found = room(answer)
    for flavor in found["flavors"]:
        nodes, resources = by_flavor[flavor["flavor"]], flavor["resources"]
        flavor["nodes"] = [_node(each, resources, answer.now) for each in nodes]
        flavor["holders"] = _holders(nodes, contents)
    return found


def plans(answer: Answer, contents: Contents) -> Json:
    """Returns the reservations and bookings, and in `jobs` the row of each job that they name."""
    lists: list[SomeWork] = [each.meets for each in answer.bookings]
    lists += [work for each in answer.reservations for work in (each.waits_for, each.keeps_back)]
    named = {name for each in lists for name in each.names} | {each.holder for each in answer.reservations}
    bookings = [
        msgspec.to_builtins(each.record)
        | {"meets": each.meets, "nodes": _some(each.nodes), "unusable": _some(each.unusable)}
        for each in answer.bookings
    ]
    jobs = {name: row_as_json(row) for name in named if (row := contents.job(name))}
    return {"reservations": answer.reservations, "bookings": bookings, "jobs": jobs}


def _some(names: list[str]) -> SomeWork:
    return SomeWork(names[:_NODES_NAMED], len(names))


def _in_units(amounts: Amounts | None, resources: list[str]) -> list[float]:
    """Returns the amounts in cores, GiB or devices, in the order of `resources`."""
    return [round((amounts or {}).get(name, 0) / unit_size(name), 2) for name in resources]


def _summary(sums: Json) -> Json:
    resources = [name for name, amount in sums["allocatable"].items() if amount] or ["cpu"]
    return {
        "flavor": sums["flavor"],
        "count": sums["nodes"],
        "resources": resources,
        "units": ["GiB" if is_in_bytes(name) else "" for name in resources],
        **{
            key: _in_units(sums[key], resources)
            for key in ("allocatable", "free", "reserved", "unusable", "largestPod")
        },
    }


def _node(node: NodeView, resources: list[str], now: float) -> Json:
    return {
        "name": node.name,
        "has": _in_units(node.allocatable, resources),
        "free": _in_units(node.free, resources),
        "closed": not (node.is_open(now) and node.free.get("pods")),
        "reserved": node.is_reserved,
        "tainted": bool(node.taints),
        "state": node_views.state_of(node, now),
        "work": node.work,
    }


def _holders(nodes: list[NodeView], contents: Contents) -> Json:
    """Returns the jobs that are on most of these nodes."""
    counts = Counter(name for node in nodes for name in node.work.names)
    rows = [
        {"name": name, "nodes": count, "job": row_as_json(row) if (row := contents.job(name)) else None}
        for name, count in counts.most_common(_HOLDERS_SHOWN)
    ]
    unnamed = sum(node.work.count > len(node.work.names) for node in nodes)
    return {"rows": rows, "total": len(counts), "nodesWithUnnamed": unnamed}
