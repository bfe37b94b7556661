"""`python -m tests.released.record COMMIT` has a release write its golden files again, on a real control plane.

That is only for when the scenario grows. Times and UIDs change with each run, and test_formats.py spells some out.
"""

import asyncio
import json
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from muster.kube.client import path
from muster.sandbox.cluster import sandbox
from tests.cluster.lab import PLACEHOLDERS, Lab
from tests.released import additions, goldens, scenario
from tests.released.release import FIRST, RELEASES, ROOT

_WIDTH = 120


@asynccontextmanager
async def cluster_of(release):
    async with sandbox() as box:
        lab = Lab(box)
        await lab.open()
        await release.start(box)
        yield lab


async def of_the_scenario(release):
    async with cluster_of(release) as lab:
        await scenario.build(lab)
        files = {"doctor": await scenario.ask_doctor(lab, release.muster)}
        await scenario.stall(lab)
        files |= await scenario.ask(lab, release.muster)
        files |= await _records_and_snapshot(lab, release)
        files["queue-file"] = json.loads(scenario.queues(changed=True))
        (seat,) = (each for each in lab.placeholders("seated") if each.spec.node_name == "gpu-a")
        objects = {
            "placeholder": path("pods", PLACEHOLDERS, seat.metadata.name),
            "stamped-pod": path("pods", scenario.TEAM, "reserving-0"),
            "held-job": path("jobs", scenario.TEAM, "held"),
        }
        return files | {name: _trimmed(await lab.api.get(url)) for name, url in objects.items()}


async def of_the_additions(release):
    async with cluster_of(release) as lab:
        await additions.build(lab, release.muster)
        await lab.create((await additions.training_pods(lab))[0])
        await lab.until_reason("train", "all 3 members")
        files = await _records_and_snapshot(lab, release)
        files["queue-file"] = json.loads(additions.QUEUES)
        files["usage"] = await additions.usage(lab, release.muster)
        files["usage-reports"] = list(map(_trimmed, (await lab.api.get(path("usagereports")))["items"]))
        return files | {name: _trimmed(await lab.api.get(url)) for name, url in additions.objects(lab).items()}


async def _records_and_snapshot(lab, release):
    snapshot = await release.muster("simulate", "--snapshot", KUBECONFIG=lab.box.plane.kubeconfig)
    files = {"snapshot": json.loads(snapshot)}
    for kind, read in (("gang", scenario.gang_records), ("queue", scenario.queue_records)):
        files[f"{kind}-records"] = {name: _trimmed(each) for name, each in (await read(lab)).items()}
    return files


def _trimmed(found):
    found["metadata"].pop("managedFields", None)
    return found


def _laid_out(value, indent="", lead=0):
    """JSON in which whatever fits on one line has one line."""
    flat, inner = json.dumps(value), indent + " "
    if len(indent) + lead + len(flat) < _WIDTH or not isinstance(value, dict | list):
        return flat
    items = (
        [(f"{json.dumps(k)}: ", v) for k, v in value.items()] if isinstance(value, dict) else [("", v) for v in value]
    )
    rows = ",\n".join(inner + key + _laid_out(item, inner, len(key)) for key, item in items)
    return f"{flat[0]}\n{rows}\n{indent}{flat[-1]}"


def _write(release, name, value):
    text = _laid_out(value) + "\n"
    for private in (ROOT, release.folder, Path.home(), "muster-sandbox-", "PRIVATE KEY", "eyJ"):
        assert str(private) not in text, f"{name} would hold {private}"
    file = release.goldens / f"{name}.json"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


async def record(release):
    files = await of_the_scenario(release)
    if release is not FIRST:
        files |= {f"additions/{name}": value for name, value in (await of_the_additions(release)).items()}
    for stale in release.goldens.rglob("*.json"):
        stale.unlink()
    for name, value in files.items():
        _write(release, name, value)
    runs = {name: (release.folder, arguments) for name, arguments in goldens.EXAMPLE_RUNS.items()}
    for name, (cwd, arguments) in (runs | {"simulate-snapshot": (release.goldens, goldens.SNAPSHOT_RUN)}).items():
        _write(release, name, json.loads(await release.muster("simulate", *arguments, "-o", "json", cwd=cwd)))


if __name__ == "__main__":
    asyncio.run(record(RELEASES[sys.argv[1]]))
