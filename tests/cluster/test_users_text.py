"""What users write adds no line to muster's output, and changes nothing on the terminal of whoever reads it."""

import json

import pytest

from muster.kube.client import path
from tests.cluster.objects import gang, pod, queue

TEXT = "a\nFORGED\rFORGED\u2028FORGED\x1b[31m\x9b2J\u202e[red]b[/red]"
SHOWN = r"a\nFORGED\rFORGED\u2028FORGED\x1b[31m\x9b2J\u202e[red]b[/red]"
USER = "ann\u2028FORGED\x9b2J\u202e[red]"  # An HTTP header can hold these.


def assert_is_only_text(output):
    assert all(line.isprintable() and not line.lstrip().startswith("FORGED") for line in output.split("\n")), output


async def test_a_record_can_hold_any_character(lab):
    text = "".join(f"{chr(code)} " for code in range(0x10100) if not 0xD800 <= code < 0xE000) + "\U0010ffff"
    url = path("configmaps", lab.ns, "text")
    await lab.api.apply(url, {"apiVersion": "v1", "kind": "ConfigMap", "data": {"text": text}})
    assert (await lab.api.get(url))["data"]["text"] == text


@pytest.mark.slow
async def test_users_text_stays_text(lab):
    await lab.nodes(4)
    await lab.queues(queue("default", max=3))
    await lab.create_as(USER, pod("running"))
    claim = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": TEXT}}]}
    await lab.create(pod("lone", **claim), *gang("g", 2, **claim))
    await lab.until_reason("lone", "FORGED")
    await lab.until_reason("g", "FORGED")

    async def is_recorded():
        has_usage = "ann" in (await lab.muster("usage", "--by=user", "-n", lab.ns))[1]
        return has_usage and await lab.events("Waiting") and "FORGED" in json.dumps(await lab.record("g"))

    await lab.until(is_recorded)
    events, gangs = [(await lab.api.get(path(each, lab.ns)))["items"] for each in ("events", "gangs")]
    messages = [lab.reason("lone"), *(e["message"] for e in events), *(g["status"]["message"] for g in gangs)]
    assert SHOWN in messages[0] and all(each.isprintable() for each in messages)

    for command in ("gangs", "explain lone", "explain gang/g", "usage --by=user"):
        for form in ("text", "json"):
            code, output = await lab.muster(*command.split(), "-n", lab.ns, "-o", form)
            assert code == 0 and "FORGED" in output and "[red]" in output, output
            assert_is_only_text(output)
    for command in (("explain", TEXT), ("move", "lone", TEXT), ("doctor",)):
        assert_is_only_text((await lab.muster(*command, "-n", lab.ns))[1])
    snapshot = (await lab.muster("simulate", "--snapshot"))[1]
    assert_is_only_text(snapshot)
    assert json.dumps(USER) in json.dumps(json.loads(snapshot))
