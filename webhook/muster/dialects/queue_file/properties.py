"""Reads a queue's `properties`. Each property is a row of `PROPERTIES`."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from muster import names
from muster.core.values.queues import Properties
from muster.core.values.timing import Timing, show_duration
from muster.dialects.durations import parse_duration, parse_limit
from muster.dialects.marks import Invalid, quoted
from muster.dialects.queue_file.reader import BOOLEANS, Reader, suggestion
from muster.dialects.yaml_nodes import Node

WEIGHT = re.compile(r"\d{1,9}(\.\d{1,9})?", re.ASCII)
_WITHOUT_EFFECT = ("application.unschedasks.backoff", "application.unschedasks.backoff.delay")

# Takes the value's node and the key. It reports a bad value to the reader, and then returns a harmless one.
Parser = Callable[[Reader, Node, str], Any]


class Property(NamedTuple):
    key: str
    field: str  # The field of `Properties` that it sets. The field declares its default, and whether it is inherited.
    parse: Parser
    # What `muster check` says of a queue in which the field is set. It shows these in the order of `PROPERTIES`.
    describe: Callable[[Properties], str] | None = None


def _choice(*choices: str, true_for: str) -> Parser:
    """Returns a parser that accepts one of the choices, and gives whether it is `true_for`. Empty means the first."""
    return lambda reader, node, key: reader.choice(node, key, choices, choices[0]) == true_for


def _switch(reader: Reader, node: Node, key: str) -> bool:
    spellings = {"enabled": True, "disabled": False, **BOOLEANS}
    return spellings[reader.choice(node, key, spellings, "disabled")]


def _duration(reader: Reader, node: Node, key: str) -> float:
    try:
        return parse_duration(reader.text(node, key))
    except Invalid as error:
        reader.error(node, f"{key}: {error}")
        return 1


def _preemption_delay(reader: Reader, node: Node, key: str) -> float:
    if delay := _duration(reader, node, key):
        return delay
    reader.warn(node, f"{key} of zero gives the default of 30s, as in YuniKorn; use 1ms for no delay")
    return Properties().preemption_delay


def _long_duration(reader: Reader, node: Node, key: str, *, off: float | None = None) -> float | None:
    """Parses a duration that may be in days. Zero gives `off`, by which a queue drops an inherited value."""
    text = reader.text(node, key).strip()
    try:
        return parse_limit(text) if parse_duration(text, days=True) else off
    except Invalid as error:
        reader.error(node, f"{key}: {error}")
        return off


def _namespaces(reader: Reader, node: Node, key: str) -> tuple[str, ...]:
    written = ",".join(reader.texts(node, key)) if isinstance(node.value, list) else reader.text(node, key)
    patterns = tuple(written.replace(",", " ").split())
    if bad := next((each for each in patterns if not re.fullmatch(r"[a-z0-9*-]{1,63}", each)), None):
        reader.error(node, f"{key}: {quoted(bad)} is neither a namespace's name nor a pattern such as team-*")
    return patterns


def _class_name(reader: Reader, node: Node, key: str) -> str:
    if (name := reader.text(node, key)) and not names.is_object_name(name):
        reader.error(node, f"{key} must be the name of a PriorityClass, not {quoted(name)}")
    return name


def _weight(reader: Reader, node: Node, key: str) -> float | None:
    text = reader.text(node, key).strip()
    if WEIGHT.fullmatch(text) and float(text):
        return float(text)
    reader.error(node, f"{key} must be a number above zero, not {quoted(text)}")
    return None


def _describe_default_limit(queue: Properties) -> str:
    return f"time limit {show_duration(Timing().limit_in(queue) or 0)} by default"


def _describe_max_limit(queue: Properties) -> str:
    return f"time limit at most {show_duration(queue.max_time_limit or 0)}"


def _describe_min_runtime(queue: Properties) -> str:
    return f"no victim for its first {show_duration(queue.min_runtime)}"


_offset = partial(Reader.integer, lowest=-(2**31))
_priority_fence = _choice("default", "fence", true_for="fence")
_preemption_fence = _choice("default", "fence", "disabled", true_for="fence")
_reclaim = _choice("above-guarantee", "any", true_for="any")
_shielded = _choice("default", "fence", "disabled", true_for="disabled")

PROPERTIES = (
    Property("weight", "weight", _weight, lambda queue: f"weight {queue.weight:g}"),
    Property("priority.offset", "priority_offset", _offset, lambda queue: f"priority {queue.priority_offset:+}"),
    Property("time.limit.default", "default_time_limit", _long_duration, _describe_default_limit),
    Property("time.limit.max", "max_time_limit", _long_duration, _describe_max_limit),
    Property("priority.policy", "priority_fence", _priority_fence, lambda _: "priority fence"),
    Property("preemption.policy", "preemption_fence", _preemption_fence, lambda _: "preemption fence"),
    Property("preemption.policy", "shielded", _shielded, lambda _: "never preempted"),
    Property("preemption.min-runtime", "min_runtime", _duration, _describe_min_runtime),
    Property("preemption.reclaim", "reclaims_any", _reclaim, lambda _: "takes its guarantee back from any borrower"),
    Property("opportunistic", "opportunistic", Reader.flag, lambda _: "opportunistic"),
    Property("application.sort.policy", "fair", _choice("fifo", "fair", "stateaware", true_for="fair")),
    Property("application.sort.policy", "by_arrival", _choice("fifo", "fair", "stateaware", true_for="fifo")),
    Property("application.sort.priority", "sort_by_priority", _choice("enabled", "disabled", true_for="enabled")),
    Property("fairshare.half-life", "half_life", partial(_long_duration, off=0)),
    Property("gang.reservation", "by_nomination", _choice("placeholders", "nomination", true_for="nomination")),
    Property("paused", "paused", Reader.flag),
    Property("preemption.delay", "preemption_delay", _preemption_delay),
    Property("preemption.notice", "preemption_notice", partial(_long_duration, off=0)),
    Property("preemption.within-queue", "preempt_within", _switch),
    Property("priority.class", "priority_class", _class_name),
    Property("quota.preemption.delay", "quota_preemption_delay", _duration),
    Property("starvation.delay", "starvation_delay", _duration),
    Property("submit.namespaces", "submit_namespaces", _namespaces),
)


def read_properties(reader: Reader, node: Node, inherited: Properties) -> Properties:
    """Returns the inherited properties, with those that the node sets in their place."""
    properties = inherited
    for key, value in reader.mapping(node, "properties").items():
        if rows := [row for row in PROPERTIES if row.key == key]:
            properties = replace(properties, **{row.field: row.parse(reader, value, key) for row in rows})
        elif key in _WITHOUT_EFFECT:
            why = "work that does not fit is not tried again until it might"
            reader.warn(value, f"property {key} does not apply: {why}")
        else:
            hint = suggestion(key, [row.key for row in PROPERTIES])
            reader.warn(value, f"unknown property {quoted(key)} is ignored{hint}")
    default, most = properties.default_time_limit, properties.max_time_limit
    # An inherited default was written for other queues too, so a lower max caps it without a warning.
    if default and most and default > most and (own := node.get("time.limit.default")).value is not None:
        reader.warn(own, f"time.limit.default is above the time.limit.max of {show_duration(most)}, which applies")
    return properties
