"""What it means to agree with a golden file, which is one that a release wrote."""

import json
import re

# By golden file. The examples are the release's own, since the current ones are free to change.
EXAMPLE_RUNS = {
    "simulate-queues": ("examples/queues/queues.yaml", "examples/queues/workload.yaml"),
    "simulate-preemption": ("examples/preemption/setup.yaml", "examples/preemption/workload.yaml"),
}
SNAPSHOT_RUN = ("queue-file.json", "snapshot.json", "--runs=10m", "--until=3h")

_CHANGING = {
    "<time>": r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z",
    "<date>": r"\d{4}-\d\d-\d\d \d\d:\d\d UTC",
    '"<seconds>"': r"(?<=\"since\": )\d{10}\.\d+",
    "<uid>": r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "held-<uid>": r"held-[0-9a-f]{5,}",
    "Kubernetes <version>": r"Kubernetes v\S+",
    "<place> of the ": r"\d+ of the (?=\d+ from this namespace)",  # Pods of the same second go by name there.
}


def steady(value):
    """The same JSON, with a marker for each thing that differs from one cluster to the next."""
    written = json.dumps(value)
    for marker, pattern in _CHANGING.items():
        written = re.sub(pattern, marker, written)
    return json.loads(written)


def opened(value):
    """The same JSON, in which each text that holds JSON is decoded, so that it too may gain keys."""
    if isinstance(value, dict):
        return {key: opened(each) for key, each in value.items()}
    if isinstance(value, str) and value.startswith(("{", "[")):
        return json.loads(value)
    return value


def marks_of(found):
    return opened({key: found["metadata"][key] for key in ("labels", "annotations")})


def losses(golden, found, where="$"):
    """Where `found` lacks something of `golden`, or differs in type or value. Only objects may have gained keys."""
    if isinstance(golden, dict) and isinstance(found, dict):
        for key, value in golden.items():
            yield from losses(value, found[key], f"{where}.{key}") if key in found else [f"{where}.{key} is gone"]
    elif isinstance(golden, list) and isinstance(found, list) and len(golden) == len(found):
        for index, pair in enumerate(zip(golden, found, strict=True)):
            yield from losses(*pair, f"{where}[{index}]")
    elif golden != found or isinstance(golden, bool) != isinstance(found, bool):  # JSON has one type of number.
        yield f"{where} was {golden!r}, and is {found!r}"


def assert_contains(golden, found):
    __tracebackhide__ = True
    if lost := list(losses(golden, found)):
        raise AssertionError("\n".join(["this differs from what the release wrote:", *lost]))
