from muster.kube.client import MERGE, path
from tests.cluster.objects import job, pod


async def test_gang_jobs_take_turns_in_a_resource_quota(lab):
    await lab.nodes(4, 4, 4, 4)
    await lab.add_quota(4)
    await lab.create(job("first", 4, as_gang=True), job("second", 4, as_gang=True))
    await lab.until_running("", 4)
    ahead, behind = ("first", "second") if lab.running("first") else ("second", "first")
    assert not lab.pods(behind) and (await lab.api.get(path("jobs", lab.ns, behind)))["spec"]["suspend"]
    await lab.finish(ahead)
    await lab.until_running(behind, 4)


async def test_a_jobs_retries_and_last_pods_are_no_broken_gang(lab):
    await lab.nodes(3)
    await lab.create(job("j", 3, as_gang=True, job_spec={"completions": 4}))
    failing, *_ = await lab.until_running("j", 3)
    await lab.create(pod("next"))
    await lab.kubelets.end(failing, 1)
    await lab.until(lambda: lab.in_phase("Failed") and len(lab.running("j")) == 3, 40)  # The Job backs off for 10s.
    assert lab.gated("next")
    await lab.finish("j")
    await lab.until(lambda: len(lab.in_phase("Succeeded")) == 3 and len(lab.running("j")) == 1 and lab.running("next"))
    await lab.finish("j")
    await lab.kubectl("wait", "--for=condition=Complete", "job/j")
    assert not await lab.events("Evicted")


async def test_a_job_that_its_user_suspended_is_left_alone_until_they_resume_it(lab):
    await lab.nodes(2)
    await lab.create(job("j", 2, as_gang=True, job_spec={"suspend": True}))
    await lab.stays(lambda: not lab.pods() and not lab.placeholders(), 1)
    await lab.api.patch(path("jobs", lab.ns, "j"), {"spec": {"suspend": False}}, MERGE)
    await lab.until_running("j", 2)
