"""What the webhook makes of a time limit: which it refuses, and how a workload's reaches its pods."""

import pytest

from muster.kube.client import ApiError
from tests.cluster.objects import KUEUE_LIMIT, LIMIT, cron_job, executor, job, limited, pod, queue, replicated

COPY = "muster.sh/workload-time-limit"


async def test_a_malformed_limit_and_one_above_the_max_are_refused_with_the_cause(lab):
    await lab.queues(queue("default", properties={"time.limit.max": "1d"}))
    too_long = "is longer than the time.limit.max of queue root.default, which is 1d"
    refused = [
        (limited(pod("p"), "soon"), f"{LIMIT}: 'soon' is not a duration"),
        (limited(replicated("Deployment", "d", 1), "0"), "'0' is not between 1s and"),
        (pod("p", labels={KUEUE_LIMIT: "1h"}), f"{KUEUE_LIMIT}: '1h' is not a whole number of seconds"),
        (limited(pod("p"), "2d"), f"2d ({LIMIT}) {too_long}"),
        (limited(pod("p", restartPolicy="Always"), "2d"), too_long),
        (limited(job("j", 2, as_gang=True), "25h"), too_long),
        (job("j", 1, notes={LIMIT: "25h"}), too_long),
        (limited(cron_job("c"), "25h"), too_long),
    ]
    for body, cause in refused:
        with pytest.raises(ApiError) as error:
            await lab.create(body)
        assert cause in error.value.message
    await lab.create(
        limited(pod("exact"), "24h"),
        limited(replicated("Deployment", "service", 1), "2d"),
        limited(executor("app", 1), "2d"),
        limited(executor("app", 2), "soon"),
    )
    for body in (pod("late", activeDeadlineSeconds=86401), job("late", 1, job_spec={"activeDeadlineSeconds": 90000})):
        assert "it will be stopped after 1d" in await lab.kubectl("create", "-f", "-", stdin=body)


async def test_a_workloads_limit_reaches_its_pods_and_so_does_an_edit(lab):
    def copies(prefix):
        return {each.metadata.annotations.get(COPY) for each in lab.pods(prefix)}

    await lab.create(limited(cron_job("cron"), "1h"), limited(replicated("Deployment", "web", 1), "1h"))
    for number, (edit, copy) in enumerate([(f"{LIMIT}=1h", "1h"), (f"{LIMIT}=90m", "1h30m"), (f"{LIMIT}-", None)]):
        await lab.kubectl("annotate", "--overwrite", "cronjob/cron", "deployment/web", edit)
        await lab.kubectl("create", "job", f"run{number}", "--from=cronjob/cron")
        await lab.until(lambda run=f"run{number}", copy=copy: copies(run) == {copy})
        if copy:  # A third pod would have to wait for the rollout.
            await lab.until(lambda copy=copy: copy in copies("web"))
