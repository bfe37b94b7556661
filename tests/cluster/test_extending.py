"""`muster extend`, and the same by an edit of the annotation."""

import time

import pytest

from muster.core.values.dates import rfc3339
from muster.sandbox.binaries import SandboxError
from tests.cluster.objects import LIMIT, gang, job, limited, pod, queue, replicated

EVERYTHING = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}
STOPS_AT = "muster.sh/stops-at"


@pytest.fixture
async def owner(lab):
    """Runs muster as ann, who has every right in the namespace and administers no queue."""
    await lab.nodes(4)
    await lab.queues(queue("default", properties={"time.limit.max": "1d", "starvation.delay": "1ms"}))
    await lab.grant("ann", EVERYTHING)

    async def run(*arguments, exits=0):
        code, output = await lab.muster(*arguments, "-n", lab.ns, "--as=ann")
        assert code == exits, output
        return output

    return run


def on_notice(lab):
    return [STOPS_AT in each.metadata.annotations for each in lab.running("w")]


WORK = {
    "pod": ([limited(pod("w"), "4m")], "pod/w", 1),
    "gang": (gang("w", 2, notes={LIMIT: "4m"}), "gang/w", 2),
    "gang Job": ([limited(job("w", 2, as_gang=True), "4m")], "job/w", 2),
    "Job with the limit on its template": ([job("w", 2, notes={LIMIT: "4m"})], "job/w", 2),
    "Deployment": ([limited(replicated("Deployment", "w", 2), "4m")], "deployment/w", 2),
}


@pytest.mark.parametrize(("bodies", "name", "count"), WORK.values(), ids=WORK)
async def test_an_extension_moves_the_end_of_every_pod(lab, owner, bodies, name, count):
    """A limit of under five minutes puts the pods on notice at once, so the notice shows where the end is."""
    await lab.create(*bodies)
    await lab.until(lambda: on_notice(lab) == [True] * count)
    assert "now has a time limit of 1h4m" in await owner("extend", name, "1h")
    await lab.until(lambda: on_notice(lab) == [False] * count)
    assert "ann changed its time limit from 4m to 1h4m" in (await lab.until(lambda: lab.events("TimeLimitChanged")))[0]
    assert "1h4m" in await owner("explain", name)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "body"), [("pod", pod("w")), ("job", job("w", 1, as_gang=True))], ids=["pod", "job"])
async def test_work_outlives_its_first_limit_and_a_restart_and_stops_at_the_edited_one(lab, owner, kind, body):
    await lab.create(limited(body, "6s"))
    await lab.until_running("w", 1)
    await lab.kubectl("--as=ann", "annotate", "--overwrite", f"{kind}/w", f"{LIMIT}=18s")
    await lab.restart_reconciler()
    await lab.until(lambda: lab.in_phase("Failed", "w") or not lab.pods("w"), 40)
    assert all("time limit of 18s" in each for each in await lab.until(lambda: lab.events("TimeLimitExceeded")))


async def test_waiting_work_starts_with_its_extended_limit_and_a_repeated_apply_keeps_it(lab, owner):
    body = limited(job("w", 1, as_gang=True), "1h")
    await lab.create(pod("full", 4))
    await lab.kubectl("--as=ann", "apply", "-f", "-", stdin=body)
    await owner("extend", "job/w", "2h")
    await lab.kubectl("--as=ann", "apply", "--server-side", "-f", "-", stdin=body)
    await lab.finish("full")
    await lab.until_running("w", 1)
    assert "time limit of 3h" in await owner("explain", "job/w")


async def test_a_refusal_says_how_much_is_possible_and_an_administrator_may_do_more(lab, owner):
    await lab.create(limited(pod("w", 3), "2h"))
    await lab.until_running("w", 1)
    refusal = await owner("extend", "w", "1d", exits=1)
    assert "time.limit.max of queue root.default" in refusal and "at most 22h more is possible" in refusal
    await lab.create(*gang("wide", 4))
    await lab.until_reason("wide", "not enough cpu")
    await owner("extend", "w", "40m")
    with pytest.raises(SandboxError, match=r"delay work that has a reservation.*at most 20m more"):
        await lab.kubectl("--as=ann", "annotate", "--overwrite", "pod/w", f"{LIMIT}=4h")
    assert "time limit of 2d2h40m" in (await lab.muster("extend", "w", "2d", "-n", lab.ns))[1]


async def test_no_extension_runs_into_a_booking(lab, owner):
    await lab.create(limited(pod("w"), "1h"))
    await lab.until_running("w", 1)
    booking = {"name": "firmware", "start": rfc3339(time.time() + 3 * 3600 + 30), "duration": "1h"}
    await lab.queues(queue("default"), bookings=[booking])
    refusal = await owner("extend", "w", "5h", exits=1)
    assert "run into a booking" in refusal and "at most 2h more" in refusal
    await owner("extend", "w", "2h")


async def test_an_edit_that_cannot_be_honoured_is_refused(lab, owner):
    await lab.create(limited(pod("w", activeDeadlineSeconds=7200), "1h"), replicated("Deployment", "web", 1))
    await lab.until_running("w", 2)
    assert "activeDeadlineSeconds" in await owner("extend", "pod/w", "2h", exits=1)
    assert "no time limit to extend" in await owner("extend", "deployment/web", "1h", exits=1)
    for edit, words in (
        (f"{LIMIT}-", "cannot be removed"),
        (f"{LIMIT}=soon", "not a duration"),
        (f"{LIMIT}=1s", "once"),
    ):
        with pytest.raises(SandboxError, match=words):
            await lab.kubectl("--as=ann", "annotate", "--overwrite", "pod/w", edit)
    patch = f'{{"metadata": {{"annotations": {{"{LIMIT}": "9d"}}}}}}'
    with pytest.raises(SandboxError, match="cannot change"):
        await lab.kubectl("--as=ann", "patch", "pod/w", "--subresource=status", "-p", patch)


@pytest.mark.slow
async def test_with_no_leader_an_extension_is_refused(lab, owner):
    await lab.create(limited(pod("w"), "1h"))
    await lab.until_running("w", 1)
    lab.box.reconciler.process.kill()
    assert "reconciler does not answer" in await owner("extend", "w", "1h", exits=1)
    await lab.start_reconciler()
