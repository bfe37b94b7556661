"""`muster dashboard` in real Chromium. SCREENSHOT=docs/dashboard.png renews the README's picture."""

import json
import os
import time

import aiohttp
from playwright.async_api import expect

from muster.bundled import bundled
from muster.kube.client import path
from muster.reconciler.usage import reports
from muster.reconciler.usage.reports import DAY, Row, Sheet, Submitter
from tests.browser.looking import assert_fits_every_screen, queue_row, row, total
from tests.cluster.objects import (
    GPU,
    LIMIT,
    booking,
    driver,
    executor,
    gang,
    job,
    limited,
    pod,
    pods,
    queue,
    replicated,
)


async def earlier_days(lab):
    """As the reconciler would have recorded them."""
    hours = {"root.ml.research.nlp": (310, 420, 150, 90, 380, 440), "root.data.etl": (220, 180, 240, 200, 260, 190)}
    for back in range(6):
        day = int(time.time() // DAY) - 1 - back
        used = {name: each[back] * 3600 for name, each in hours.items()}
        rows = [
            Row(Submitter(name, "ml", "ann"), {"cpu": seconds * 1000, GPU: seconds / 2})
            for name, seconds in used.items()
        ]
        body = reports.report(day, Sheet((day + 1) * DAY, rows))
        await lab.api.apply(reports.sheet_url(day, 0), body)
        lab.cleanups.append(lambda day=day: lab.api.delete(reports.sheet_url(day, 0)))


async def test_an_empty_page_names_the_cluster_and_the_first_step(lab, dashboard):
    page = (await dashboard("-n", lab.ns)).page
    await expect(page.locator("#welcome")).to_contain_text(f"muster has no work in namespace {lab.ns} of sandbox")
    await expect(page.locator("#welcome")).to_contain_text("muster.sh/enabled=true")
    await expect(page.locator("#status")).to_have_text("Live")
    await assert_fits_every_screen(page, "empty")


async def test_the_page_follows_work_queues_plans_usage_and_preemptions(lab, dashboard):
    await lab.nodes(8, 8, 8, 8, memory="32Gi", **{GPU: 4})
    example = (bundled("examples") / "queues" / "queues.yaml").read_text()
    hasty = 'submitacl: "*"\n            properties: {preemption.delay: 1ms, starvation.delay: 1s}'
    await lab.box.kubectl("apply", "-f", "-", stdin=example.replace('submitacl: "*"', hasty))
    for name in ("ml", "data"):
        await lab.box.add_namespace(name)
        lab.namespaces.append(name)
    await earlier_days(lab)
    page = (await dashboard()).page
    await lab.create(limited(job("pretrain", 4, 2, as_gang=True, gpu=2, memory="8Gi", queue="nlp"), "2h"), ns="ml")
    await lab.until_running("pretrain", 4)
    await lab.create(*gang("weekly", 3, 2, queue="reports", memory="4Gi", notes={LIMIT: "45m"}), ns="data")
    await lab.until_running("weekly", 3)
    await lab.create(driver("ingest", (7, 2), queue="etl"), *(executor("ingest", n, 2) for n in range(4)), ns="data")
    await expect(row(page, "running", "ingest")).to_contain_text("5 of 8 pods (3 held)")
    await lab.create(*gang("serve", 2, 2, queue="production", memory="6Gi"), ns="ml")
    await expect(row(page, "preemptions", "ingest")).to_contain_text("ml/serveroot.ml.production")
    await expect(row(page, "running", "serve")).to_contain_text("no time limit")
    await lab.create(limited(job("finetune", 4, as_gang=True, gpu=2, queue="vision"), "1h"), ns="ml")
    await lab.create(job("backfill", 6, 3, queue="reports"), ns="data")

    await expect(row(page, "waiting", "finetune")).to_contain_text(f"under its max of 12 {GPU}")
    await expect(row(page, "waiting", "backfill")).to_contain_text("6 pods")
    await expect(row(page, "planned", "finetune")).to_contain_text("reserved · starts in 1h5")
    await expect(row(page, "running", "pretrain")).to_contain_text("limit ends it in 1h5")
    await expect(queue_row(page, "root.ml")).to_contain_text("12 cpu of max 24 · 12 guaranteed")
    await expect(queue_row(page, "root.ml.research.nlp")).to_contain_text(f"8 {GPU}")
    await expect(total(page, GPU)).to_have_text("8 of 16")
    await expect(page.locator("#usage-section")).to_contain_text("root.data 1.29K")

    await page.get_by_role("button", name="finetune").first.click()
    await expect(page.locator(".detail")).to_contain_text(f"holds 8 {GPU}")
    await expect(page.locator(".detail")).to_contain_text("from time limits")
    await assert_fits_every_screen(page, "busy")
    if target := os.environ.get("SCREENSHOT"):
        await page.mouse.move(0, 0)
        await page.screenshot(path=target, full_page=True)


async def test_pods_outside_gangs_are_grouped_by_their_owner_and_each_victim_counts_once(lab, dashboard):
    await lab.nodes(4)
    await lab.queues(queue("a"), queue("b", guaranteed=4), properties={"preemption.delay": "1ms"})
    page = (await dashboard("-n", lab.ns)).page
    await lab.create(job("victim", 4, as_gang=True, queue="a"))
    await lab.until_running("victim", 4)
    lab.kubelets.stop_seconds = 3
    await lab.create(pod("urgent", 4, queue="b"))
    await expect(row(page, "waiting", "urgent")).to_contain_text("Preempting")
    assert "pod:" not in await page.inner_text("main")
    await lab.create(replicated("Deployment", "web", 3, queue="a"), job("plain", 5, queue="a"))
    await expect(row(page, "waiting", "deployment in")).to_contain_text("3 pods")
    await expect(row(page, "waiting", "plain")).to_contain_text("5 pods")
    await expect(total(page, "Pods waiting")).to_contain_text("12")
    await expect(row(page, "preemptions", "victim")).to_contain_text(f"victim 4 podsroot.a{lab.ns}/urgentroot.b")
    await expect(total(page, "Preemptions")).to_have_text("1")


async def test_the_address_holds_the_view_and_an_update_leaves_focus_and_selection(lab, dashboard):
    await lab.queues(queue("ml", queue("nlp"), queue("vision")), queue("data", queue("etl")))
    await lab.create(pod("older", queue="etl"))
    await lab.create_as("ann", job("train", 2, queue="nlp"))
    page = (await dashboard()).page
    await page.get_by_role("button", name="ml", exact=True).click()
    await expect(page.locator("#queues > tr")).to_have_count(4)
    await page.get_by_role("button", name="train").press("Enter")
    await expect(page.locator(".detail")).to_contain_text("To start")

    message = row(page, "waiting", "train").locator(".message")
    await message.evaluate("(node) => getSelection().selectAllChildren(node)")
    await lab.delete(lab.pod("older"))
    await lab.create(pod("newer", queue="etl"))
    await expect(page.locator("#waiting .work button")).to_have_text(["train", "newer"])
    await expect(page.get_by_role("button", name="train")).to_be_focused()
    assert await page.evaluate("getSelection().toString()") == await message.inner_text()

    await page.get_by_label("Filter").fill("ann queued")
    await expect(page.locator("#queues .name")).to_have_text(["root", "ml", "nlp"])
    await page.goto(page.url)
    await expect(page.locator("#waiting .work button")).to_have_text(["train"])
    await expect(page.locator(".detail")).to_contain_text("To start")
    await page.get_by_label("Filter").fill("")
    await expect(page.locator("#queues .name")).to_have_text(["root", "data", "etl", "ml"])

    await lab.nodes(8)
    await expect(page.locator("#running .detail")).to_contain_text("Its state has changed")
    await page.get_by_role("button", name="Ask again").click()
    await expect(page.locator(".detail")).to_contain_text("does not wait")


async def test_limits_flavors_and_long_names_fit_any_screen(lab, page):
    long, flavors = "x" * 63, [{"name": name, "nodeSelector": {"kind": name}} for name in ("h100", "a100")]
    for each in flavors:
        await lab.nodes(8, labels=each["nodeSelector"], memory="32843184Ki", **{GPU: 4})
    await lab.queues(queue(long, queue(long)), queue("b"), flavors=flavors)
    await lab.create(*pods("y" * 240, 2, 2.005, gpu=3, memory="3G", notes={"muster.sh/queue": f"root.{long}.{long}"}))
    await lab.until_running("y", 2)
    shrunk = queue(long, queue(long), max={"cpu": 2, f"{GPU}@h100": 4})
    await lab.queues(shrunk, queue("b", properties={"paused": "true"}), flavors=flavors)
    await lab.create(pod("z" * 250, queue="b"))
    await expect(queue_row(page, f"root.{long}")).to_contain_text("over its max")
    await expect(queue_row(page, f"root.{long}")).to_contain_text("4.01 cpu of max 2")
    await expect(queue_row(page, f"root.{long}")).to_contain_text(f"3 {GPU}@h100 of max 4")
    await expect(queue_row(page, "root.b")).to_contain_text("paused")
    await expect(total(page, "memory")).to_have_text("6G of 62.6Gi")
    await row(page, "waiting", "zzz").click()
    await expect(page.locator(".detail")).to_contain_text("muster move")
    await assert_fits_every_screen(page, "long")


async def test_a_member_sees_their_namespace_and_what_they_may_not_read_is_unknown(lab, dashboard):
    await lab.nodes(2)
    await lab.queues(queue("ours"), queue("theirs"))
    await lab.create(*gang("secret", 2, queue="theirs"), ns=await lab.namespace())
    await lab.until_running("secret", 2)
    await lab.create(*gang("mine", 2, queue="ours"))
    viewer = await lab.viewer()
    viewer.write_text(viewer.read_text().replace('"context": {', f'"context": {{"namespace": "{lab.ns}", '))
    page = (await dashboard(kubeconfig=viewer)).page
    await expect(page.locator("#queues .name")).to_have_text(["root", "ours"])
    await row(page, "waiting", "mine").click()
    await expect(page.locator(".detail")).to_contain_text("To start")
    await expect(page.locator("#status")).to_have_text("Live")
    assert "secret" not in await page.inner_text("main")

    await lab.kubectl("create", "serviceaccount", "narrow")
    await lab.kubectl("create", "rolebinding", "n", "--clusterrole=muster-viewer", f"--serviceaccount={lab.ns}:narrow")
    page = (await dashboard("-n", lab.ns, kubeconfig=await lab.box.kubeconfig_of(lab.ns, "narrow"))).page
    await expect(row(page, "waiting", "mine")).to_contain_text("2 pods")
    for name in ("Pods waiting", "Pods running", "Preemptions"):
        await expect(total(page, name)).to_have_text("unknown")
    await expect(page.locator("#preemptions-section")).to_contain_text(f"ClusterRole view in namespace {lab.ns}")
    await assert_fits_every_screen(page, "member")


async def test_events_of_an_earlier_release_all_show_and_users_text_stays_text(lab, dashboard):
    markup = "<img src=x onerror=alert(1)>"
    forged = json.dumps({"victim": {"namespace": markup, "name": markup, "queue": markup}})
    for n, note in enumerate([forged, "[", *[None] * 67]):
        event = {
            "metadata": {"name": f"old-{n}", "annotations": {"muster.sh/preemption": note} if note else {}},
            "involvedObject": {"namespace": lab.ns, "name": f"old-{n}", "kind": "Pod"},
            "reason": "Preempted",
            "source": {"component": "muster"},
            "message": markup,
        }
        await lab.api.create(path("events", lab.ns), event)
    page = (await dashboard("-n", lab.ns)).page
    await expect(total(page, "Preemptions")).to_have_text("69")
    for shown in (5, 50):
        await expect(page.locator("#preemptions-section .more")).to_contain_text(f"{shown} of 69 shown")
        await page.get_by_role("button", name="Show more").click()
    await expect(page.locator("#preemptions > tr", has_text=markup)).to_have_count(69)
    assert not await page.locator("img").count()


async def test_it_only_reads_and_answers_only_to_its_own_host_name(dashboard):
    url = (await dashboard()).url
    async with aiohttp.ClientSession() as session:
        state = await (await session.get(f"{url}state")).json()
        assert state.keys() >= {"version", "namespace", "hidden", "queues", "gangs", "preemptions"}
        assert (await session.get(f"{url}state", headers={"Host": "rebound.example"})).status == 403
        assert (await session.get(f"{url}explain", headers={"Sec-Fetch-Site": "cross-site"})).status == 403
        assert "problem" in await (await session.get(f"{url}explain?open=--help")).json()
        assert (await session.get(f"{url}view?waiting=-1&queues=many")).status == 200
        assert (await session.post(f"{url}state")).status == 405


async def test_two_thousand_queues_start_folded_and_can_be_opened_and_searched(lab, page):
    await lab.queues(*(queue(f"org{a:02}", *(queue(f"team{b:02}") for b in range(49))) for a in range(40)))
    await expect(page.locator("#queues tr")).to_have_count(41, timeout=120_000)
    await page.get_by_role("button", name="org07").click()
    await expect(page.locator("#queues tr")).to_have_count(90, timeout=120_000)
    await page.get_by_label("Filter").fill("team48")
    await expect(page.locator("#queues tr")).to_have_count(81, timeout=120_000)
    await lab.create(pod("p", queue="root.org39.team48"))
    await expect(queue_row(page, "root.org39.team48").locator(".waits")).to_have_text("1", timeout=120_000)


async def test_the_page_shows_bookings_budgets_and_whom_a_booking_preempted(lab, dashboard):
    await lab.nodes(4, labels={"rack": "r1"})
    await lab.nodes(4, labels={"rack": "r2"})
    await lab.create(*(replicated("Deployment", f"web-{r}", 1, nodeSelector={"rack": r}) for r in ("r1", "r2")))
    await lab.until_running("web", 2)
    bookings = [
        booking("firmware", -60, nodeSelector={"rack": "r1"}),
        booking("launch", 7200, queue="llm", nodes=2, nodeSelector={"rack": "r2"}),
    ]
    budgets = [{"resource": "cpu", "hours": 5000}, {"resource": GPU, "hours": 0, "per": "week", "whenSpent": "wait"}]
    await lab.queues(queue("default"), queue("llm", budgets=budgets), bookings=bookings)
    page = (await dashboard()).page
    await expect(row(page, "bookings", "launch")).to_contain_text(f"1 of 2 nodesn1{lab.ns}/web-r2")
    await expect(row(page, "bookings", "firmware").locator(".nodes")).to_have_text("1 noden0")
    await expect(row(page, "preemptions", "web-r1").locator(".asker")).to_have_text("booking firmware")
    await expect(queue_row(page, "root.llm")).to_contain_text("0 cpu hours of 5,000 this month · 5,000 left")
    await expect(queue_row(page, "root.llm")).to_contain_text("spent, so new work waits until")
    await assert_fits_every_screen(page, "bookings")

    page = (await dashboard("-n", lab.ns, kubeconfig=await lab.viewer())).page
    await expect(row(page, "running", "web-r2")).to_be_visible()
    await expect(page.locator("#bookings")).to_have_count(0)
