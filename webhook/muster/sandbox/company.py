"""Sets up examples/company, which the guides share."""

import json
import re
from datetime import UTC, datetime, timedelta

from ruamel.yaml import YAML

from muster import names
from muster.bundled import bundled
from muster.sandbox.cluster import Sandbox
from muster.sandbox.processes import until

EXAMPLE = bundled("examples") / "company"
# The work that runs from the start: its submitter, its namespace and its number of pods.
_WORK = {"chat": ("ivan", "inference", 8), "pretrain": ("lena", "llm", 3), "transcribe": ("sam", "speech", 2)}


def queue_manifest() -> str:
    """Returns queues.yaml with its maintenance window a week ahead, so that the first work starts on any date."""
    start = datetime.now(UTC) + timedelta(days=7)
    return re.sub(r"start: .*", f'start: "{start:%Y-%m-%d}T06:00:00Z"', (EXAMPLE / "queues.yaml").read_text())


async def set_up(box: Sandbox) -> None:
    """Adds the nodes, teams and queues to a sandbox in which muster runs, and returns once the first work runs."""
    queues = queue_manifest()
    await box.kubectl("apply", "-f", EXAMPLE / "nodes.yaml", "-f", EXAMPLE / "teams.yaml", "-f", "-", stdin=queues)
    await box.queues_are_in_force(YAML(typ="safe").load(queues)["data"][names.QUEUES_KEY])
    # One after another, so that each gets the same nodes every time.
    for name, (user, namespace, pods) in _WORK.items():
        await box.kubectl("apply", f"--as={user}", "-f", EXAMPLE / "jobs" / f"{name}.yaml")
        await _until_running(box, namespace, pods)
    _add_context(box, "ann", "vision")


async def _until_running(box: Sandbox, namespace: str, count: int) -> None:
    await until(lambda: sum(pod.status.phase == "Running" for pod in box.pods(namespace)) == count, 120)


def _add_context(box: Sandbox, user: str, namespace: str) -> None:
    """Adds a context to the administrator's kubeconfig that acts as this user."""
    config = json.loads(box.plane.kubeconfig.read_text())
    config["users"].append({"name": user, "user": config["users"][0]["user"] | {"as": user}})
    config["contexts"].append({"name": user, "context": {"cluster": "sandbox", "user": user, "namespace": namespace}})
    box.plane.kubeconfig.write_text(json.dumps(config))
