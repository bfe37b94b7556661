"""The YAML in the README and in docs/workloads.md. Stand-ins play the operators."""

import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from muster.kube.client import path
from tests.cluster.objects import pod, queue
from tests.cluster.operators import OPERATOR_OF

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PAGES = "".join((ROOT / name).read_text() for name in ("README.md", "docs/workloads.md"))
# A Volcano Job is nothing to muster until its controller has made a PodGroup.
EXAMPLES = [each for each in re.findall(r"```yaml\n(.*?)```", PAGES, re.DOTALL) if "batch.volcano.sh" not in each]


async def submit(lab, body):
    version, kind = body["apiVersion"], body["kind"]
    if kind in OPERATOR_OF:
        await OPERATOR_OF[kind].start(lab)
    elif kind == "ClusterTrainingRuntime":
        await lab.install_kinds(version, kind, scope="Cluster")
        await lab.create(body)
        return
    elif "." in version:
        await lab.install_kinds(version, kind)
    for _ in range(3 if kind == "Pod" else 1):
        assert "Warning" not in await lab.kubectl("create", "--validate=false", "-f", "-", stdin=body)
    if kind == "CronJob":
        await lab.kubectl("create", "job", "train", "--from=cronjob/train")


@pytest.mark.parametrize("text", EXAMPLES, ids=lambda text: re.search(r"kind: (\w+)", text)[1])
async def test_an_example_waits_whole_and_starts_whole_in_its_queue(lab, text):
    await lab.nodes(3)
    await lab.queues(queue("default"), queue("nlp"))
    await lab.create(pod("holder"))
    await lab.until_running("holder", 1)
    for body in YAML(typ="safe").load_all(text):
        await submit(lab, body)

    async def is_told():
        records = (await lab.api.get(path("gangs", lab.ns)))["items"]
        return any("to fit 3 pods" in each.get("status", {}).get("message", "") for each in records)

    await lab.until(is_told)
    assert not lab.running("train")
    await lab.finish("holder")
    await lab.until_running("train", 3)
    await lab.until_equal(lambda: lab.used("root.nlp"), 3)
