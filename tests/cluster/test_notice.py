"""How muster.sh/notice reaches a pod, what a Job makes of an exit on notice, and examples/checkpoint."""

import asyncio
import sys
import time
from functools import partial

import pytest
from ruamel.yaml import YAML

from muster.bundled import bundled
from muster.dialects.notice import stops_at
from muster.kube.client import MERGE, ApiError, path
from muster.kube.edits import JOB_TRACKING
from muster.names import NOTICE, STOPS_AT
from muster.sandbox.binaries import SandboxError
from tests.cluster.objects import LIMIT, cron_job, job, limited, opportunistic, pod, queue, replicated
from tests.cluster.operators import TrainingOperator, steps
from tests.cluster.operators.objects import pytorch_job

EXAMPLE = bundled("examples") / "checkpoint"


def asking(body, notice):
    body["metadata"].setdefault("annotations", {})[NOTICE] = notice
    return body


def told(lab, prefix=""):
    return {each.metadata.name: at for each in lab.running(prefix) if (at := stops_at(each.metadata))}


async def preempt(lab, victim, count=1):
    await lab.until_running(victim, count)
    await lab.create(pod("claim"))
    await lab.until(lambda: len(told(lab, victim)) == count)


async def job_status(lab, name):
    return (await lab.api.get(path("jobs", lab.ns, name)))["status"]


@pytest.mark.slow
async def test_a_job_is_preempted_when_its_notice_ends_also_after_a_restart(lab):
    await lab.nodes(2)
    await lab.create(asking(opportunistic(job("victim", 2, as_gang=True)), "20s"))
    await preempt(lab, "victim", 2)
    marks = told(lab)
    await lab.until_reason("claim", "has notice until")
    await lab.restart_reconciler()
    await lab.until(lambda: told(lab) != marks, 40)
    assert time.time() >= min(marks.values())
    await lab.until(lambda: lab.running("claim") and not lab.running("victim"))
    assert not await lab.events("StopCalledOff")


@pytest.mark.parametrize("restart", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("as_gang", "exit_code"), [(False, 0), (True, 1)])
async def test_an_exit_on_notice_is_neither_a_success_nor_a_failure(lab, as_gang, exit_code, restart):
    await lab.nodes(1)
    await lab.create(asking(opportunistic(job("victim", 1, as_gang=as_gang, job_spec={"backoffLimit": 0})), "2m"))
    await preempt(lab, "victim")
    if restart:
        await lab.restart_reconciler()
    await lab.finish("victim", exit_code)
    await lab.until(lambda: lab.running("claim") and lab.gated("victim"))
    await lab.finish("claim")
    await lab.until_running("victim", 1)
    assert not (await job_status(lab, "victim")).keys() & {"succeeded", "failed"}
    await lab.finish("victim")
    await lab.kubectl("wait", "--for=condition=complete", "job/victim")


async def test_a_stop_that_is_called_off_leaves_the_pod_as_it_was(lab):
    await lab.nodes(1)
    await lab.create(asking(opportunistic(job("victim", 1)), "2m"))
    await preempt(lab, "victim")
    await lab.until(lambda: lab.events("Stopping"))
    await lab.delete(lab.pod("claim"))
    await lab.until(lambda: not told(lab) and JOB_TRACKING in lab.running("victim")[0].metadata.finalizers)
    await lab.finish("victim")
    await lab.kubectl("wait", "--for=condition=complete", "job/victim")


async def test_a_tenant_can_neither_forge_nor_edit_the_mark(lab):
    await lab.nodes(2)
    later = "2199-01-01T00:00:00Z"
    await lab.create(pod("forged", notes={STOPS_AT: later}), pod("limited", notes={LIMIT: "4m"}))
    assert STOPS_AT not in (await lab.api.get(path("pods", lab.ns, "forged")))["metadata"]["annotations"]
    await lab.until(lambda: list(told(lab)) == ["limited"])
    await lab.grant("ann", {"apiGroups": [""], "resources": ["pods"], "verbs": ["*"]})
    for edit in (f"{STOPS_AT}={later}", f"{STOPS_AT}-", f"{NOTICE}=1h"):
        with pytest.raises(SandboxError, match="cannot change once a pod exists"):
            await lab.kubectl("--as=ann", "annotate", "--overwrite", "pod/limited", edit)


async def test_the_marker_works_on_every_kind_of_work(lab):
    """Each has a limit of an hour, so only those whose notice has reached them are told at once."""
    await lab.nodes(16)
    bodies = [pod("bare"), job("batch", 1), job("gang", 1, as_gang=True), cron_job("cron")]
    bodies += [replicated("Deployment", "web", 1), replicated("StatefulSet", "store", 1)]
    await lab.create(*(limited(asking(each, "1h"), "1h") for each in bodies), limited(pod("plain"), "1h"))
    await lab.create(limited(job("template", 1, labels={NOTICE: "1h"}), "1h"))
    await lab.kubectl("create", "job", "nightly", "--from=cronjob/cron")
    await lab.until(lambda: len(lab.running()) == 8 and len(told(lab)) == 7)
    assert "plain" not in told(lab)


async def test_a_malformed_notice_is_refused_and_a_long_one_gets_a_warning(lab):
    async def apply(body):
        return await lab.kubectl("create", "-f", "-", stdin=body)

    await lab.queues(queue("default"), queue("patient", properties={"preemption.notice": "1h"}))
    wrong = f"{NOTICE}: 'soon' is not a duration"
    for body in (pod("p"), job("j", 1), cron_job("c"), replicated("Deployment", "d", 1)):
        with pytest.raises(ApiError, match=wrong):
            await lab.create(asking(body, "soon"))
        assert "only 2m before a preemption" in await apply(asking(body, "10m"))
    assert "Warning" not in await apply(asking(job("fine", 1, queue="patient"), "10m"))
    with pytest.raises(ApiError, match=wrong):
        await lab.api.patch(path("jobs", lab.ns, "fine"), {"metadata": {"annotations": {NOTICE: "soon"}}}, MERGE)
    assert "applies to pods that still wait" in await lab.kubectl("annotate", "--overwrite", "job/fine", f"{NOTICE}=1m")
    assert f"did you mean {NOTICE}?" in await apply(pod("typo", notes={"muster.sh/notise": "1m"}))


def project(volume, item, one):
    """Writes a downward API volume as the kubelet does: into a new directory, to which the link `..data` then moves."""
    key = item["fieldRef"]["fieldPath"].removeprefix("metadata.annotations['").removesuffix("']")
    data = volume / f"..{time.time_ns()}"
    data.mkdir(parents=True)
    (data / item["path"]).write_text(one.metadata.annotations.get(key, ""))
    (volume / "..data_tmp").symlink_to(data.name)
    (volume / "..data_tmp").replace(volume / "..data")
    if not (volume / item["path"]).is_symlink():
        (volume / item["path"]).symlink_to(f"..data/{item['path']}")


async def test_the_example_checkpoints_on_notice_and_resumes(lab, tmp_path):
    _, train = YAML(typ="safe").load_all((EXAMPLE / "job.yaml").read_text())
    volumes = train["spec"]["template"]["spec"]["volumes"]
    (item,) = volumes[0]["downwardAPI"]["items"]
    volumes[-1] = {"name": volumes[-1]["name"], "emptyDir": {}}  # A directory of the test stands in for the claim.

    async def start_script(steps):
        (one,) = await lab.until_running("train", 1)
        project(volume := tmp_path / one.metadata.name, item, one)
        files = {"STOPS_AT_FILE": str(volume / item["path"]), "CHECKPOINT_FILE": str(tmp_path / "step")}
        env = {**files, "STEPS": str(steps), "SECONDS_PER_STEP": "0.01"}
        script = str(EXAMPLE / "train.py")
        return volume, await asyncio.create_subprocess_exec(sys.executable, script, env=env, stdout=-1)

    await lab.nodes(1)
    assert "Warning" not in await lab.kubectl("create", "-f", "-", stdin=train)
    volume, first = await start_script(6000)
    assert await first.stdout.readline() == b"starting at step 0\n"
    await preempt(lab, "train")
    (one,) = lab.running("train")
    project(volume, item, one)
    output, _ = await first.communicate()
    saved = int((tmp_path / "step").read_text())
    assert output.decode() == f"saved step {saved}, because this pod stops at {one.metadata.annotations[STOPS_AT]}\n"
    await lab.finish("train", first.returncode)
    await lab.until_running("claim", 1)
    await lab.finish("claim")

    _, second = await start_script(saved + 3)
    output, _ = await second.communicate()
    assert output.decode() == f"starting at step {saved}\nfinished at step {saved + 3}\n"
    await lab.finish("train", second.returncode)
    await lab.kubectl("wait", "--for=condition=complete", "job/train")
    assert "failed" not in await job_status(lab, "train")


@pytest.mark.slow
async def test_an_operators_job_is_told_whole_before_it_is_suspended(lab):
    await TrainingOperator.start(lab)
    await steps.set_up(lab, 3)
    with pytest.raises(ApiError, match="is not a duration"):
        await lab.create(asking(pytorch_job(), "soon"))
    assert "only 2m before a preemption" in await steps.apply(lab, asking(pytorch_job(), "1h"), "--dry-run=server")
    await lab.create(body := asking(pytorch_job(), "5s"))
    await lab.until_running("train", 3)
    await lab.create(pod("claim", queue="owner"))
    marks = await lab.until(lambda: len(told(lab)) == 3 and told(lab))
    await lab.until(partial(steps.is_suspended, lab, body))
    assert time.time() >= max(marks.values())
    await lab.until(partial(steps.events_on, lab, body, "Stopping"))


async def test_the_mark_moves_and_goes_when_the_limit_is_extended(lab):
    await lab.nodes(1)
    await lab.create(limited(job("train", 1), "2m"))
    ((name, first),) = (await lab.until(lambda: told(lab))).items()
    await lab.muster("extend", "job/train", "1m", "-n", lab.ns)
    await lab.until(lambda: told(lab) == {name: first + 60})
    await lab.muster("extend", "job/train", "1h", "-n", lab.ns)
    await lab.until(lambda: not told(lab))
    assert lab.running("train")
