"""The YAML in the README and in docs/workloads.md. No operator runs here, so its pods are made from its templates."""

import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from muster.kube.client import path
from tests.cluster.objects import pod, queue, thing
from tests.cluster.test_operators import templates_in

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PAGES = "".join((ROOT / name).read_text() for name in ("README.md", "docs/workloads.md"))
# A Volcano Job is nothing to muster until its controller has made a PodGroup.
EXAMPLES = [each for each in re.findall(r"```yaml\n(.*?)```", PAGES, re.DOTALL) if "batch.volcano.sh" not in each]


async def submit(lab, body):
    version, kind = body["apiVersion"], body["kind"]
    if is_custom := "." in version:
        await lab.install_kinds(version, kind)
    for _ in range(3 if kind == "Pod" else 1):
        assert "Warning" not in await lab.kubectl("create", "--validate=false", "-f", "-", stdin=body)
    if kind == "CronJob":
        await lab.kubectl("create", "job", "train", "--from=cronjob/train")
    if is_custom and kind != "PodGroup":
        templates = templates_in((await lab.api.get(path(f"{version}/{kind.lower()}s", lab.ns, "train")))["spec"])
        for index, each in enumerate((templates[0], templates[-1], templates[-1])):
            made = thing("v1", "Pod", f"train-{index}", spec=each["spec"])
            made["metadata"]["annotations"] = each["metadata"]["annotations"]
            await lab.create(made)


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
