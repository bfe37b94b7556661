"""Adds up the nodes by flavor: what is free, what only looks free, and the largest pod that would fit now."""

from collections import defaultdict

from muster.core.values.dates import rfc3339
from muster.core.values.overview import NodeView
from muster.core.values.resources import Amount, quantities, total
from muster.kube.client import Json


def resources_shown(nodes: list[NodeView]) -> list[str]:
    """Returns the devices that any of the nodes has, and then CPU and memory."""
    return [*sorted({name for node in nodes for name in node.allocatable if "/" in name}), "cpu", "memory"]


def by_flavor(nodes: list[NodeView], now: float) -> list[Json]:
    """Returns a summary for each flavor. Amounts are in the core's units."""
    groups: dict[str, list[NodeView]] = defaultdict(list)
    for node in nodes:
        groups[node.flavor].append(node)
    return [_summary(flavor, group, now) for flavor, group in sorted(groups.items())]


def _summary(flavor: str, nodes: list[NodeView], now: float) -> Json:
    shown = resources_shown(nodes)
    usable = [node for node in nodes if node.is_open(now) and node.free.get("pods")]

    def added_up(amounts: list[dict[str, Amount]]) -> dict[str, Amount]:
        sums = total(amounts)
        return {name: sums.get(name, 0) for name in shown}

    # A pod needs some CPU and memory beside its devices.
    roomy = [node for node in usable if all(node.free.get(name, 1) for name in ("cpu", "memory"))]
    largest = max(roomy, key=lambda node: [node.free.get(name, 0) for name in shown], default=None)
    return {
        "flavor": flavor,
        "nodes": len(nodes),
        "allocatable": added_up([node.allocatable for node in nodes]),
        "free": added_up([node.free for node in usable]),
        "reserved": added_up([node.free for node in usable if node.is_reserved]),
        "unusable": added_up([node.free for node in nodes if not (node.is_open(now) and node.free.get("pods"))]),
        "largestPod": added_up([largest.free]) if largest else None,
        "largestPodOn": largest.name if largest else None,
    }


def state_of(node: NodeView, now: float) -> str:
    """Returns what keeps new work from the node's free room, or "" if nothing does."""
    states = [word for word, is_so in (("down", node.is_down), ("cordoned", node.is_cordoned)) if is_so]
    if window := node.booking:
        when = f"until {rfc3339(window.end)}" if window.start <= now else f"from {rfc3339(window.start)}"
        states.append(f"booked for {node.booked_for or 'maintenance'} {when} ({window.name})")
    if node.is_reserved:
        states.append("kept for a reservation")
    if not node.free.get("pods"):
        states.append("no pod slot left")
    return "; ".join([*states, *(f"taint {key}" for key in node.taints)])


def as_json(nodes: list[NodeView], now: float) -> Json:
    flavors = [
        {key: quantities(value) if isinstance(value, dict) else value for key, value in summary.items()}
        for summary in by_flavor(nodes, now)
    ]
    return {"nodes": [_node_as_json(node) for node in nodes], "flavors": flavors}


def _node_as_json(node: NodeView) -> Json:
    booking = None
    if window := node.booking:
        booking = {"name": window.name, "start": rfc3339(window.start), "end": rfc3339(window.end)}
        booking["queue"] = node.booked_for
    return {
        "name": node.name,
        "flavor": node.flavor,
        "allocatable": quantities(node.allocatable),
        "used": quantities({name: amount - node.free[name] for name, amount in node.allocatable.items()}),
        "free": quantities(node.free),
        "cordoned": node.is_cordoned,
        "down": node.is_down,
        "taints": node.taints,
        "booking": booking,
        "reserved": node.is_reserved,
        "work": node.work.names,
        "jobs": node.work.count,
    }
