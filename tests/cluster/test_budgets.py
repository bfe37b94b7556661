import json
import time

import pytest

from muster.core.values.dates import Period
from muster.reconciler.usage import reports
from muster.reconciler.usage.reports import DAY, Row, Sheet, Submitter
from tests.cluster.objects import gang, pod, queue


def budget(hours, per="month"):
    return [{"resource": "cpu", "hours": hours, "per": per, "whenSpent": "wait"}]


async def shown(lab, path, **options):
    code, output = await lab.muster("queues", "-n", lab.ns, "-o", "json", **options)
    assert code == 0, output
    return next(
        (each["budgets"][0] for each in json.loads(output)["queues"] if each["path"] == path and "budgets" in each), {}
    )


@pytest.mark.slow
async def test_a_spent_budget_keeps_new_work_waiting_across_a_restart_until_it_is_raised(lab):
    name = lab.ns  # No earlier test has used a queue of this name.
    await lab.nodes(40)
    await lab.queues(queue(name, budgets=budget(0.01)))
    await lab.create(pod("first", 36, queue=name))
    await lab.until_running("first", 1)

    async def is_spent(**options):
        return (await shown(lab, f"root.{name}", **options)).get("leftHours") == 0

    async def cause():
        return (await lab.record("next")).get("cause", {}).get("code")

    await lab.until(is_spent)
    await lab.create(*gang("next", 2, queue=name))
    await lab.until_equal(cause, "BudgetSpent")
    await lab.finish("first")
    await lab.until_equal(lab.used, 0)
    await lab.restart_reconciler()
    await lab.stays(lambda: len(lab.gated("next")) == 2 and not lab.placeholders(), 2)
    assert await cause() == "BudgetSpent"
    _, table = await lab.muster("queues")
    assert "(budget spent)" in table and "none, so new work waits" in table
    viewer = await lab.viewer()
    await lab.until(lambda: is_spent(kubeconfig=viewer))
    metric = lab.box.reconciler.metric
    assert await metric("muster_budget_spent_hours") >= await metric("muster_budget_hours") == 0.01

    await lab.queues(queue(name, budgets=budget(100)))
    await lab.until_running("next", 2)
    assert 99 < (await shown(lab, f"root.{name}"))["leftHours"] < 99.99


@pytest.mark.slow
async def test_a_budget_that_is_added_counts_what_its_subtree_has_used_in_the_period(lab):
    name, first = lab.ns, reports.day_of(Period.MONTH.around(time.time())[0])
    await lab.nodes(4)
    await lab.queues(queue(name, queue("leaf")))
    await lab.box.reconciler.process.stop()
    for day in (first - 1, first):
        queues = f"root.{name}.leaf", f"root.{name}.gone", f"root.{name}-other"
        rows = [Row(Submitter(each, lab.ns, "ann"), {"cpu": 5 * 1000 * 3600}) for each in queues]
        url = reports.sheet_url(day, 63)
        await lab.api.apply(url, reports.report(day, Sheet(min((day + 1) * DAY, time.time()), rows)))
        lab.cleanups.append(lambda url=url: lab.api.delete(url))
    await lab.start_reconciler()
    await lab.queues(queue(name, queue("leaf"), budgets=budget(8)))
    await lab.create(pod("late", queue="leaf"))
    await lab.until_reason("late", "budget")
    assert (await lab.until(lambda: shown(lab, f"root.{name}")))["spentHours"] == 10
