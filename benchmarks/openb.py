"""Alibaba's openb trace, with its GPU models as flavors: what an admission costs, and how full the GPUs get.

The data and the method are from Weng and others, Beware of Fragmentation, ATC 2023.
"""

import random
from dataclasses import replace
from itertools import accumulate
from statistics import mean, median
from typing import NamedTuple

from benchmarks.bare_core import BareCore
from benchmarks.tables import rows_of
from muster.core.values.constraints import NodeFilter, NodeTerm, Requirement
from muster.core.values.flavors import Flavor
from muster.core.values.resources import FrozenMap
from muster.server import tune_collector
from tests.unit.builders import GPU, node, shape

NODES, PODS = "openb_node_list_gpu_node.csv", "openb_pod_list_gpuspec33.csv"
ADMISSION, ALLOCATED = "An admission, mean (µs)", "Allocated at 130% (%)"
_ASKED, _FIRST_SEED = 1.3, 42


class _Pod(NamedTuple):
    millicores: int
    memory: int
    gpus: int
    models: tuple[str, ...]


def run(directory, rounds, only=""):
    nodes = [
        node(
            row["sn"],
            int(row["cpu_milli"]) / 1000,
            int(row["gpu"]),
            int(row["memory_mib"]) << 20,
            110,
            model=row["model"],
        )
        for row in rows_of(directory / NODES, "sn", "cpu_milli", "memory_mib", "gpu", "model")
    ]
    pods = [
        _Pod(int(row["cpu_milli"]), int(row["memory_mib"]) << 20, int(row["num_gpu"]), _models(row["gpu_spec"]))
        for row in rows_of(directory / PODS, "cpu_milli", "memory_mib", "num_gpu", "gpu_milli", "gpu_spec")
        if row["gpu_milli"] == "1000" and int(row["num_gpu"])
    ]
    if not (pods and (gpus := sum(each.allocatable.get(GPU, 0) for each in nodes))):
        raise ValueError(f"{directory} needs nodes with GPUs, and pods that ask for whole ones")
    print(f"openb: {len(pods):,} whole-GPU pods on {len(nodes):,} nodes with {gpus:,} GPUs", flush=True)
    tune_collector()
    table = {}
    for case, asks in (("Models as named", pods), ("Any model", [pod._replace(models=()) for pod in pods])):
        chosen = {f"{case}: {name}": place for name, place in _CONTENDERS.items() if only in f"{case}: {name}"}
        for seed in range(_FIRST_SEED, _FIRST_SEED + rounds):
            offered = _inflated(asks, _ASKED * gpus, random.Random(seed))
            # They take turns pod by pod, so that a busy machine slows them alike.
            by_pod = zip(*(place(nodes, offered) for place in chosen.values()), strict=True)
            for name, outcomes in zip(chosen, zip(*by_pod, strict=True), strict=True):
                table.setdefault(name, []).append(_figures(offered, outcomes, gpus))
    return {name: {key: mean(run[key] for run in runs) for key in runs[0]} for name, runs in table.items()}


def _models(text):
    return tuple(dict.fromkeys(filter(None, text.split("|"))))


def _inflated(pods, gpus, rng):
    pods = rng.sample(pods, len(pods))
    asked, originals = sum(pod.gpus for pod in pods), len(pods)
    while asked < gpus:
        pods.append(pods[rng.randrange(originals)])
        asked += pods[-1].gpus
    return [pod for pod, total in zip(pods, accumulate(pod.gpus for pod in pods), strict=True) if total <= gpus]


def _figures(pods, outcomes, gpus):
    """An outcome is whether the pod was placed, and the seconds of CPU that muster took."""
    asked = accumulate(pod.gpus for pod in pods)
    placed = [(total, pod.gpus) for pod, total, (fits, _) in zip(pods, asked, outcomes, strict=True) if fits]
    figures = {
        "Allocated at 100% (%)": 100 * sum(count for total, count in placed if total <= gpus) / gpus,
        ALLOCATED: 100 * sum(count for _, count in placed) / gpus,
    }
    if outcomes and outcomes[0][1] is not None:
        admitted, refused = ([1e6 * s for fits, s in outcomes if fits == kind] or [0] for kind in (True, False))
        figures |= {ADMISSION: mean(admitted), "Median": median(admitted), "A pod with no room, mean": mean(refused)}
    return figures


def _with_flavors(nodes, pods):
    models = dict.fromkeys(each.labels["model"] for each in nodes)
    core = BareCore(nodes, flavors=tuple(Flavor(model, FrozenMap(model=model)) for model in models))
    return _offer(core, pods, lambda plain, models: replace(plain, flavors=models))


def _without_flavors(nodes, pods):
    def by_affinity(plain, models):
        return replace(plain, nodes=NodeFilter((NodeTerm((Requirement("model", "In", models),)),)))

    return _offer(BareCore(nodes), pods, by_affinity)


def _offer(core, pods, restricted):
    shapes = {}
    for pod in set(pods):
        plain = shape(pod.millicores / 1000, pod.gpus, pod.memory)
        shapes[pod] = restricted(plain, pod.models) if pod.models else plain
    for number, pod in enumerate(pods):
        yield bool(core.offer(f"p{number}", shapes[pod])), core.seconds


def _best_fit(nodes, pods):
    """The node with the least left, in CPUs and GPUs alike, each as a part of the most that a node has."""
    free = [[*(each.allocatable.get(n, 0) for n in ("cpu", "memory", GPU)), each.labels["model"]] for each in nodes]
    most_cpu, most_gpus = max(room[0] for room in free) or 1, max(room[2] for room in free)
    for cpu, memory, gpus, models in pods:
        fitting = (
            r for r in free if r[2] >= gpus and r[0] >= cpu and r[1] >= memory and (not models or r[3] in models)
        )
        if room := min(fitting, key=lambda room: room[0] / most_cpu + room[2] / most_gpus, default=None):
            room[:3] = room[0] - cpu, room[1] - memory, room[2] - gpus
        yield bool(room), None


_CONTENDERS = {"muster, flavors": _with_flavors, "muster, no flavors": _without_flavors, "plain best fit": _best_fit}
