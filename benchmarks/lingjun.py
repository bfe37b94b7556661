"""Alibaba's Lingjun network: how many racks a gang spans while gangs come and go at 70% load.

The topology is from Cao and others, Crux, SIGCOMM 2024. It has no jobs, so these are drawn at random.
"""

import random
from collections import Counter
from itertools import accumulate
from statistics import mean

from benchmarks.bare_core import BareCore
from benchmarks.tables import rows_of
from muster.server import tune_collector
from tests.unit.builders import node, shape, sized

RACKS, LEAST = "Racks a gang", "Least possible"
_LEVELS = "rack", "aggregation"
_LOAD, _WARM_UP, _GANGS = 0.7, 300, 1000
_SIZES = {1: 20, 2: 20, 3: 5, 4: 15, 6: 5, 8: 15, 12: 5, 16: 8, 24: 2, 32: 3, 64: 2}  # Hosts, and percent of gangs.
_HOST = shape(8, 8)


def run(file, rounds, gangs=None):
    places = {row["ip"]: (row["PSW"], row["ASW"]) for row in rows_of(file, "ip", "PSW", "ASW")}
    if _LOAD * len(places) < 2:
        raise ValueError(f"{file} has too few hosts for a gang")
    print(f"Lingjun: {len(places):,} hosts in {len(set(places.values()))} racks", flush=True)
    tune_collector()
    table = {}
    for name, preferred in (("Preferred: rack, aggregation", _LEVELS), ("No preference", ())):
        found = [each for seed in range(rounds) for each in _play(places, preferred, seed, gangs or _GANGS)]
        racks, least, switches, fewest, seconds = map(mean, zip(*found, strict=True))
        table[name] = {
            RACKS: racks,
            LEAST: least,
            "Above it (%)": 100 * (racks / least - 1),
            "Gangs at the least (%)": 100 * mean(each[0] == each[1] for each in found),
            "Aggregation switches a gang": switches,
            "Their least": fewest,
            "An admission, mean (ms)": 1000 * seconds,
        }
    return table


def _play(places, preferred, seed, gangs):
    """Figures for each gang of several hosts. Before one comes, others end at random until it is within the load."""
    core = BareCore([node(name, 96, 8, aggregation=block, rack=rack) for name, (block, rack) in places.items()])
    rng, free, running, most = random.Random(seed), set(places), [], _LOAD * len(places)
    sizes = {size: weight for size, weight in _SIZES.items() if size <= most}
    number = 0
    while gangs:
        number += 1
        (size,) = rng.choices(list(sizes), list(sizes.values()))
        while len(places) - len(free) + size > most:
            ended = running.pop(rng.randrange(len(running)))
            free.update(pod.node for pod in ended)
            core.remove(ended)
        least = _fewest((places[name] for name in free), size), _fewest((places[name][0] for name in free), size)
        running.append(core.offer(f"g{number}", _HOST, sized(size, preferred=preferred)))
        hosts = {pod.node for pod in running[-1]}
        assert len(hosts & free) == size
        free -= hosts
        if number > _WARM_UP and size > 1:
            gangs -= 1
            racks = {places[name] for name in hosts}
            yield len(racks), least[0], len({block for block, _ in racks}), least[1], core.seconds


def _fewest(domains, size):
    """Given the domain of each free host."""
    return 1 + sum(hosts < size for hosts in accumulate(sorted(Counter(domains).values(), reverse=True)))
