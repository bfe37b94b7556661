"""An error of muster's own still gives the core a result, and an object that was set aside is read again."""

import asyncio
from types import SimpleNamespace

import pytest

from muster.core.values.actions import Evict, Expire, Explain, HandOver, NewPlaceholder, Nominate, Reserve, Resume
from muster.core.values.model import Job, Key, Pod
from muster.core.values.reasons import PAUSED
from muster.kube import objects as k8s
from muster.kube import watch
from muster.reconciler.write.writer import Writer
from tests.unit.builders import shape

POD, JOB = Pod("pod", "ns", "p", shape(), gated=True), Job("job", "ns", "j")


@pytest.mark.parametrize(
    ("action", "refused"),
    [
        (Reserve(Key("ns", "g"), (), (NewPlaceholder("seat", "members", shape(), "n0", 0, 0, {}, ""),)), "seat"),
        (HandOver("n0", (POD,), (), ()), "pod"),
        (Nominate(POD, "n0"), "pod"),
        (Evict((POD,), (), "why"), "pod"),
        (Expire((POD,), (), "why"), "pod"),
        (Resume(JOB), "job"),
        (Explain(POD, PAUSED), "pod"),
    ],
    ids=lambda each: each if isinstance(each, str) else type(each).__name__,
)
async def test_an_action_gets_its_result_whatever_goes_wrong_in_the_writer(action, refused):
    """The writer is given no client and hardly any facts, so each action fails somewhere in muster's own code."""
    results = asyncio.Queue()
    core = SimpleNamespace(report=lambda result, _: results.put_nowait(result))
    facts = SimpleNamespace(core=core, changed=asyncio.Event(), gated=SimpleNamespace(messages={"pod": ""}))
    async with asyncio.TaskGroup() as tasks:
        writer = Writer(None, facts, "image", tasks)
        outbox = tasks.create_task(writer.outbox.run())
        writer.carry_out(action)
        result = await asyncio.wait_for(results.get(), 30)
        outbox.cancel()
    assert result.action == action and "AttributeError" in result.refused[refused]


async def test_an_object_that_was_set_aside_is_read_again_without_a_change(monkeypatch):
    monkeypatch.setattr(watch, "RETRY_AFTER", 0)
    tries, events, is_read = [], [], asyncio.Event()

    def read(item):
        tries.append(item)
        if len(tries) < 3:
            raise KeyError("a passing fault")
        is_read.set()

    watched = watch.Watch(None, "/things", k8s.Object, read, lambda *_: None)
    watched.on_aside, watched.versions["u"] = lambda _, words: events.append(words), "1"
    watched.report(k8s.Object(k8s.Metadata("thing", uid="u", resource_version="1")))
    assert "u" in watched.aside
    await asyncio.wait_for(is_read.wait(), 30)
    assert not watched.aside and len(events) == 1
