"""A queue's `properties`."""

import re
from dataclasses import replace

from muster import names
from muster.core.values.queues import Properties
from muster.core.values.timing import show_duration
from muster.dialects.durations import parse_duration, parse_limit
from muster.dialects.marks import Invalid, quoted
from muster.dialects.queue_file.reader import BOOLEANS, Reader, suggestion
from muster.dialects.yaml_nodes import Node

_SWITCH = {"enabled": True, "disabled": False, **BOOLEANS}
_WITHOUT_EFFECT = ("application.unschedasks.backoff", "application.unschedasks.backoff.delay")
_KNOWN = (
    "application.sort.policy",
    "application.sort.priority",
    "fairshare.half-life",
    "gang.reservation",
    "paused",
    "preemption.delay",
    "preemption.min-runtime",
    "preemption.policy",
    "preemption.within-queue",
    "priority.class",
    "priority.offset",
    "priority.policy",
    "quota.preemption.delay",
    "starvation.delay",
    "submit.namespaces",
    "time.limit.default",
    "time.limit.max",
    "weight",
)


def read_properties(reader: Reader, node: Node, properties: Properties) -> Properties:
    for key, value in reader.mapping(node, "properties").items():
        if key in _WITHOUT_EFFECT:
            reader.warn(
                value, f"property {key} does not apply: work that does not fit is not tried again until it might"
            )
        elif key not in _KNOWN:
            reader.warn(value, f"unknown property {quoted(key)} is ignored{suggestion(key, _KNOWN)}")
        else:
            properties = _with(reader, properties, key, value)
    default, most = properties.default_time_limit, properties.max_time_limit
    # A default that is only inherited was written for other queues too, so a lower max caps it without a word.
    if default and most and default > most and (own := node.get("time.limit.default")).value is not None:
        reader.warn(own, f"time.limit.default is above the time.limit.max of {show_duration(most)}, which applies")
    return properties


def _with(reader: Reader, old: Properties, key: str, node: Node) -> Properties:
    def one_of(*choices: str) -> str:
        return reader.choice(node, key, choices, choices[0])

    match key:
        case "application.sort.policy":
            return replace(old, fair=one_of("fifo", "fair", "stateaware") == "fair")
        case "application.sort.priority":
            return replace(old, sort_by_priority=one_of("enabled", "disabled") == "enabled")
        case "fairshare.half-life":
            return replace(old, half_life=_time_limit(reader, node, key) or 0)
        case "paused":
            return replace(old, paused=reader.flag(node, key))
        case "submit.namespaces":
            return replace(old, submit_namespaces=_namespaces(reader, node, key))
        case "gang.reservation":
            return replace(old, by_nomination=one_of("placeholders", "nomination") == "nomination")
        case "preemption.delay":
            if not (delay := _duration(reader, node, key)):
                reader.warn(node, f"{key} of zero gives the default of 30s, as in YuniKorn; use 1ms for no delay")
            return replace(old, preemption_delay=delay or Properties().preemption_delay)
        case "preemption.min-runtime":
            return replace(old, min_runtime=_duration(reader, node, key))
        case "preemption.policy":
            policy = one_of("default", "fence", "disabled")
            return replace(old, preemption_fence=policy == "fence", shielded=policy == "disabled")
        case "preemption.within-queue":
            return replace(old, preempt_within=_SWITCH[reader.choice(node, key, _SWITCH, "disabled")])
        case "priority.class":
            if (name := reader.text(node, key)) and not names.is_object_name(name):
                reader.error(node, f"{key} must be the name of a PriorityClass, not {quoted(name)}")
            return replace(old, priority_class=name)
        case "priority.offset":
            return replace(old, priority_offset=reader.integer(node, key, -(2**31)))
        case "priority.policy":
            return replace(old, priority_fence=one_of("default", "fence") == "fence")
        case "quota.preemption.delay":
            return replace(old, quota_preemption_delay=_duration(reader, node, key))
        case "starvation.delay":
            return replace(old, starvation_delay=_duration(reader, node, key))
        case "time.limit.default":
            return replace(old, default_time_limit=_time_limit(reader, node, key))
        case "time.limit.max":
            return replace(old, max_time_limit=_time_limit(reader, node, key))
    text = reader.text(node, key).strip()
    if re.fullmatch(r"\d{1,9}(\.\d{1,9})?", text, re.ASCII) and float(text):
        return replace(old, weight=float(text))
    reader.error(node, f"{key} must be a number above zero, not {quoted(text)}")
    return old


def _namespaces(reader: Reader, node: Node, key: str) -> tuple[str, ...]:
    """An empty one turns an inherited list off."""
    written = ",".join(reader.texts(node, key)) if isinstance(node.value, list) else reader.text(node, key)
    patterns = tuple(written.replace(",", " ").split())
    if odd := next((each for each in patterns if not re.fullmatch(r"[a-z0-9*-]{1,63}", each)), None):
        reader.error(node, f"{key}: {quoted(odd)} is neither a namespace's name nor a pattern such as team-*")
    return patterns


def _time_limit(reader: Reader, node: Node, key: str) -> float | None:
    """Zero turns an inherited one off."""
    text = reader.text(node, key).strip()
    try:
        return parse_limit(text) if parse_duration(text, days=True) else None
    except Invalid as error:
        reader.error(node, f"{key}: {error}")
        return None


def _duration(reader: Reader, node: Node, key: str) -> float:
    try:
        return parse_duration(reader.text(node, key).strip())
    except Invalid as error:
        reader.error(node, f"{key}: {error}")
        return 1
