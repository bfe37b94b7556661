"""`python -m tests.released.record` has the release write the golden files again, on a real control plane.

That is only for when the scenario grows. Times and UIDs change with each run, and test_formats.py spells some out.
"""

import asyncio
import json
from pathlib import Path

from muster.kube.client import path
from muster.sandbox.cluster import sandbox
from tests.cluster.lab import PLACEHOLDERS, Lab
from tests.released import goldens, release, scenario

_WIDTH = 120


async def from_a_cluster():
    async with sandbox() as box:
        lab = Lab(box)
        await lab.open()
        await release.start(box)
        await scenario.build(lab)
        files = {"doctor": await scenario.ask_doctor(lab, release.muster)}
        await scenario.stall(lab)
        files |= await scenario.ask(lab, release.muster)
        files["snapshot"] = json.loads(await release.muster("simulate", "--snapshot", KUBECONFIG=box.plane.kubeconfig))
        files["queue-file"] = json.loads(scenario.queues(changed=True))
        for kind, read in (("gang", scenario.gang_records), ("queue", scenario.queue_records)):
            files[f"{kind}-records"] = {name: _trimmed(each) for name, each in (await read(lab)).items()}
        (seat,) = (each for each in lab.placeholders("seated") if each.spec.node_name == "gpu-a")
        objects = {
            "placeholder": path("pods", PLACEHOLDERS, seat.metadata.name),
            "stamped-pod": path("pods", scenario.TEAM, "reserving-0"),
            "held-job": path("jobs", scenario.TEAM, "held"),
        }
        return files | {name: _trimmed(await lab.api.get(url)) for name, url in objects.items()}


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


def _write(name, text):
    text = text.rstrip() + "\n"
    for private in (release.ROOT, release.folder(), Path.home(), "muster-sandbox-", "PRIVATE KEY", "eyJ"):
        assert str(private) not in text, f"{name} would hold {private}"
    (goldens.FOLDER / f"{name}.json").write_text(text)


async def record():
    files = await from_a_cluster()
    for stale in goldens.FOLDER.glob("*.json"):
        stale.unlink()
    for name, value in files.items():
        _write(name, _laid_out(value))
    runs = {name: (release.folder(), arguments) for name, arguments in goldens.EXAMPLE_RUNS.items()}
    for name, (cwd, arguments) in (runs | {"simulate-snapshot": (goldens.FOLDER, goldens.SNAPSHOT_RUN)}).items():
        _write(name, _laid_out(json.loads(await release.muster("simulate", *arguments, "-o", "json", cwd=cwd))))


if __name__ == "__main__":
    asyncio.run(record())
