"""Reads a partition's `bookings`."""

from collections.abc import Callable, Mapping
from itertools import combinations

from muster import names
from muster.core.values.bookings import Booking
from muster.core.values.queues import QueueSpec
from muster.dialects.durations import parse_limit, parse_moment
from muster.dialects.marks import Invalid, quoted
from muster.dialects.queue_file.hardware import read_labels
from muster.dialects.queue_file.reader import Reader, suggestion
from muster.dialects.yaml_nodes import Node

MAX_BOOKINGS = 1000
_KEYS = ("name", "start", "duration", "every", "nodeSelector", "nodes", "queue")


def read_bookings(reader: Reader, listed: Node, queues: Mapping[str, QueueSpec]) -> tuple[Booking, ...]:
    nodes = reader.items(listed, "bookings")
    if len(nodes) > MAX_BOOKINGS:
        reader.error(listed, f"there are {len(nodes)} bookings, and the limit is {MAX_BOOKINGS}")
        return ()
    found: dict[str, tuple[Booking, Node]] = {}
    for node in nodes:
        if not (booking := _booking(reader, node, queues)):
            continue
        if booking.name in found:
            reader.error(node, f"duplicate booking {booking.name}")
        found.setdefault(booking.name, (booking, node))
    reported = set()
    for (earlier, _), (later, node) in combinations(found.values(), 2):
        if later.name not in reported and _clash(earlier, later):
            reported.add(later.name)
            reader.error(node, f"bookings {earlier.name} and {later.name} clash: they need the same nodes at once")
    return tuple(booking for booking, _ in found.values())


def _booking(reader: Reader, node: Node, queues: Mapping[str, QueueSpec]) -> Booking | None:
    written = reader.mapping(node, "a booking", _KEYS)
    name = reader.text(node.get("name"), "the name of a booking")
    if not name or not names.is_label_value(name):
        reader.error(node, f"a booking needs a name of 1 to 63 letters, digits or - _ . and not {quoted(name)}")
        return None

    def time(key: str, parse: Callable[[str], float]) -> float | None:
        if key not in written:
            reader.error(node, f"booking {name} needs a {key}")
            return None
        try:
            return parse(reader.text(written[key], key))
        except Invalid as error:
            reader.error(written[key], f"{key} of booking {name}: {error}")
            return None

    # An empty value would book all nodes, or close them to everybody, which is too much to do by a slip.
    for key in ("nodeSelector", "queue"):
        if key in written and written[key].value in (None, ""):
            reader.error(written[key], f"{key} of booking {name} is empty; fill it in, or leave it out")
    start, duration = time("start", parse_moment), time("duration", parse_limit)
    every = time("every", parse_limit) if "every" in written else None
    selector = read_labels(reader, node, "nodeSelector", reader.error)
    count = reader.integer(written["nodes"], f"nodes of booking {name}", lowest=1) if "nodes" in written else None
    queue = _queue(reader, node.get("queue"), queues)
    if start is None or duration is None:
        return None
    if every and every <= duration:
        reader.error(written["every"], f"booking {name} would never end: every must be longer than its duration")
    return Booking(name, start, duration, every, selector, count, queue)


def _queue(reader: Reader, node: Node, queues: Mapping[str, QueueSpec]) -> str:
    """Returns the full path. A bare name stands for the one queue of that name."""
    name = reader.text(node, "the queue of a booking").strip().lower()
    if not name or name in queues:
        return name
    matches = [path for path in queues if path.endswith(f".{name}")]
    if len(matches) > 1:
        reader.error(node, f"queue {quoted(name)} could be {matches[0]} or {matches[1]}; give its full path")
    elif not matches:
        reader.error(node, f"the file has no queue {quoted(name)}{suggestion(name, queues)}")
    return matches[0] if matches else name


def _clash(one: Booking, other: Booking) -> bool:
    """Whether one booking takes every node that the other could have, at the same time, whatever the nodes are."""
    return one.overlaps(other) and (_takes_all_of(one, other) or _takes_all_of(other, one))


def _takes_all_of(one: Booking, other: Booking) -> bool:
    return one.nodes is None and one.selector.items() <= other.selector.items()
