"""`muster dashboard` in real Chromium. SCREENSHOT=docs/dashboard.png renews the README's picture."""

import json
import os
import re
import time

import aiohttp
from playwright.async_api import expect

from muster.kube.client import path
from muster.reconciler.usage import reports
from muster.reconciler.usage.reports import DAY, Row, Sheet, Submitter
from tests.browser.looking import assert_fits_every_screen, item, queue_row, tab, total
from tests.browser.sign_in import bind
from tests.cluster.objects import GPU, booking, gang, job, limited, pod, pods, queue, replicated

FLAVORS = [{"name": name, "nodeSelector": {"kind": name}} for name in ("h100", "a100")]


async def earlier_days(lab):
    """As the reconciler would have recorded them."""
    hours = {
        (Submitter("root.research.nlp", "ml", "ann"), "h100"): (310, 420, 150, 90, 380, 440),
        (Submitter("root.research.vision", "ml", "bo"), "h100"): (120, 40, 210, 60, 90, 30),
        (Submitter("root.data", "data", "chen"), "a100"): (220, 180, 240, 200, 260, 190),
    }
    for back in range(6):
        day = int(time.time() // DAY) - 1 - back
        rows = [
            Row(who, {"cpu": each[back] * 3600_000, GPU: each[back] * 3600, f"{GPU}@{flavor}": each[back] * 3600})
            for (who, flavor), each in hours.items()
        ]
        await lab.api.apply(reports.sheet_url(day, 0), reports.report(day, Sheet((day + 1) * DAY, rows)))
        lab.cleanups.append(lambda day=day: lab.api.delete(reports.sheet_url(day, 0)))


async def busy_cluster(lab):
    """Every h100 node that takes work has 5 of its 8 GPUs in use, so 12 are free and a pod of 8 waits."""
    await lab.nodes(*[64] * 5, labels={"kind": "h100"}, memory="512Gi", **{GPU: 8})
    await lab.nodes(*[32] * 3, labels={"kind": "a100"}, memory="256Gi", **{GPU: 4})
    await lab.cordon("n4")
    research = queue(
        "research", queue("nlp"), queue("vision"), guaranteed={GPU: 24}, budgets=[{"resource": GPU, "hours": 5000}]
    )
    queues, settings = (
        (research, queue("data", max={GPU: 8})),
        {"flavors": FLAVORS, "properties": {"starvation.delay": "1s"}},
    )
    await lab.queues(*queues, **settings)
    for name in ("ml", "data"):
        await lab.box.add_namespace(name)
        lab.namespaces.append(name)
    await earlier_days(lab)

    async def submit(user, name, count, gpus, where, limit, kind="h100"):
        namespace = "data" if where == "data" else "ml"
        await bind(lab.box, namespace, "edit", "User", user)
        body = job(name, count, 8, as_gang=True, gpu=gpus, memory="64Gi", queue=where, nodeSelector={"kind": kind})
        body = json.dumps(limited(body, limit) if limit else body)
        await lab.box.kubectl(f"--as={user}", "-n", namespace, "create", "--validate=false", "-f-", stdin=body)

    await submit("ann", "tokenize", 1, 1, "nlp", "1h")
    await lab.until_running("tokenize", 1)
    await lab.finish("tokenize")
    await submit("bo", "probe", 1, 1, "vision", "2s")
    await lab.until_running("probe", 1)
    await lab.until_running("probe", 0)
    await submit("ann", "pretrain", 3, 5, "nlp", "2h")
    await submit("bo", "segment", 1, 5, "vision", "168h")
    await submit("chen", "embed", 2, 4, "data", "6h", "a100")
    await lab.until_running("", 6)
    await lab.queues(*queues, **settings, bookings=[booking("firmware", 5400, "1h", nodeSelector={"kind": "a100"})])
    await submit("ann", "finetune", 2, 8, "nlp", "1h")
    await submit("chen", "rerank", 1, 2, "data", "30m", "a100")


async def test_an_empty_page_names_the_cluster_and_the_first_step(lab, dashboard):
    page = (await dashboard("-n", lab.ns)).page
    await expect(page.locator("#welcome")).to_contain_text(f"muster has no work in namespace {lab.ns} of sandbox")
    await expect(page.locator("#welcome")).to_contain_text("muster.sh/enabled=true")
    await expect(page.locator("#status")).to_have_text("Live")
    await assert_fits_every_screen(page, "empty")


async def test_every_page_of_a_busy_cluster(lab, dashboard):
    await busy_cluster(lab)
    page = (await dashboard()).page
    await expect(page.locator("h1")).to_have_text("All jobs")
    await expect(item(page, "waiting", "finetune")).to_contain_text("starts in 1h5")
    await expect(item(page, "waiting", "rerank")).to_contain_text(f"max of 8 {GPU}")
    await expect(item(page, "running", "pretrain")).to_contain_text("limit ends it in 1h5")
    await expect(item(page, "ended", "probe")).to_contain_text("Timed out")
    await expect(total(page, "Free on h100")).to_contain_text(
        re.compile("12 of 40 .*up to 3 on one node8 more cannot be used")
    )
    await assert_fits_every_screen(page, "jobs")
    if target := os.environ.get("SCREENSHOT"):
        await page.screenshot(path=target, full_page=True)

    await page.get_by_role("link", name="finetune").click()
    await expect(page.locator("#why-section")).to_contain_text("from time limits")
    await expect(page.locator("#why-section .job")).to_have_text(["ml/job/pretrain", "ml/job/segment"])
    await assert_fits_every_screen(page, "job")

    await page.get_by_role("link", name="See what is free").click()
    await expect(page.get_by_label("Would a pod fit")).to_have_value("8")
    h100 = page.locator("#flavor-h100-section")
    await expect(h100).to_contain_text(f"12 of 40 {GPU} free, spread over 4 nodes. No node has more than 3.")
    await expect(h100.locator(".verdict")).to_contain_text(
        re.compile("fits nowhere now.*1 node would have enough, but is cordoned")
    )
    await expect(h100.locator(".holders .job")).to_have_text(["pretrain", "segment"])
    await h100.get_by_role("button", name="n3 ·").press("ArrowRight")
    await expect(h100.locator(".node-detail")).to_contain_text(re.compile("n4.*cordoned"))
    await assert_fits_every_screen(page, "nodes")

    await tab(page, "Timeline").click()
    await expect(item(page, "planned", "finetune")).to_contain_text(re.compile("Waits for 1 job.*pretrain"))
    await expect(item(page, "bookings", "firmware")).to_contain_text(re.compile("3 nodes.*Will preempt 1 job.*embed"))
    bar = item(page, "running", "pretrain").locator("i.limit")
    width = (await bar.bounding_box())["width"]
    assert width > 200  # Another job's limit is a week.
    await assert_fits_every_screen(page, "timeline")
    await page.get_by_role("button", name="Week").click()
    await expect(page.locator("output")).to_have_text("7d")
    assert (await bar.bounding_box())["width"] < width / 10

    await tab(page, "Queues").click()
    await expect(queue_row(page, "root.research")).to_contain_text(f"20 {GPU} · 24 guaranteed")
    await expect(page.locator("#budgets-section")).to_contain_text(f"of 5,000 {GPU} hours this month")
    await assert_fits_every_screen(page, "queues")

    await tab(page, "Usage").click()
    await expect(page.locator("#users-section li")).to_have_text(["ann1.79K", "chen1.29K", "bo550"])
    await expect(page.locator(".day")).to_have_count(7)
    await assert_fits_every_screen(page, "usage")
    await page.get_by_role("button", name="h100").click()
    await expect(page.locator("#users-section a")).to_have_text(["ann", "bo"])
    await page.get_by_label("Search").fill("vision")
    await expect(page.locator("#users-section a")).to_have_text(["bo"])
    await page.get_by_role("link", name="who has it now").click()
    await expect(page.locator(".holders .job")).to_have_text(["pretrain", "segment"])

    page = (await dashboard("-n", "ml", "--as=ann")).page
    await expect(page.locator("h1")).to_have_text("Your jobs")
    await expect(page.locator("main .job")).to_have_text(["finetune", "pretrain", "tokenize"])
    await assert_fits_every_screen(page, "own")


async def test_a_jobs_address_follows_it_to_its_end_and_outlives_its_name(lab, dashboard):
    await lab.queues(queue("a"), queue("b", guaranteed=4), properties={"preemption.delay": "1ms"})
    await lab.create(job("train", 4, as_gang=True, queue="a"))
    page = (await dashboard("-n", lab.ns)).page
    await page.get_by_role("link", name="train").click()
    why = page.locator("#why-section")
    await expect(why).to_contain_text("To start")
    await expect(page.locator("h1")).to_be_focused()
    await lab.muster("hold", "-n", lab.ns, "job/train")
    await expect(why.locator(".remedy")).to_contain_text("muster release")
    await lab.muster("release", "-n", lab.ns, "job/train")
    await lab.nodes(4)
    await expect(why).to_contain_text("It is running")
    await expect(why).not_to_contain_text("To start")

    lab.kubelets.stop_seconds = 4
    await lab.create(pod("urgent", 4, queue="b"))
    await expect(why).to_contain_text("It is being stopped")
    await lab.until_running("urgent", 1)
    await lab.finish("urgent")
    await lab.until_running("train", 4)
    await lab.finish("train")
    await expect(page.locator("h1")).to_have_text("train Succeeded")
    await expect(page.locator(".story li")).to_contain_text(["Submitted", "Started", "Preempted", "Ended"])
    await assert_fits_every_screen(page, "ended")

    await lab.kubectl("delete", "job/train")
    await lab.create(job("train", 9, as_gang=True, queue="a"))
    served = await dashboard("-n", lab.ns)
    await expect(item(served.page, "waiting", "train")).to_contain_text("9 pods")
    await served.page.goto(f"{served.url}?{page.url.partition('?')[2]}")
    await expect(served.page.locator("h1")).to_have_text("train Succeeded")
    await page.get_by_label("Search").fill(f"{lab.ns}/job/train admin")
    await tab(page, "Queues").click()
    await expect(item(page, "preemptions", "train").locator(".asker")).to_have_text(f"for {lab.ns}/urgentroot.b")


async def test_updates_and_the_back_button_keep_the_focus_and_a_selection(lab, dashboard):
    await lab.create(pod("older"), job("train", 2))
    page = (await dashboard("-n", lab.ns)).page
    link, message = page.get_by_role("link", name="train"), item(page, "waiting", "train").locator(".message")
    await link.press("Enter")
    await expect(page.locator("#why-section")).to_contain_text("To start")
    await page.go_back()
    await expect(link).to_be_focused()

    await message.evaluate("(node) => getSelection().selectAllChildren(node)")
    await lab.delete(lab.pod("older"))
    await lab.create(pod("newer"))
    await expect(page.locator("#waiting .job")).to_have_text(["train", "newer"])
    assert await page.evaluate("getSelection().toString()") == await message.inner_text()
    await lab.nodes(8)
    await expect(item(page, "running", "train").get_by_role("link")).to_be_focused()


async def test_pods_that_cannot_start_wait_and_times_are_local(lab, dashboard):
    await lab.nodes(4)
    await lab.add_quota(2)
    await lab.create(pod("gated", schedulingGates=[{"name": "example.com/other"}]))
    await lab.create(replicated("Deployment", "web", 2, 3), job("refused", 2, 3))
    page = (await dashboard("-n", lab.ns)).page
    await expect(item(page, "waiting", "gated")).to_contain_text("example.com/other")
    for name in ("refused", "web"):
        await expect(item(page, "waiting", name)).to_contain_text("exceeded quota")
    local = await page.evaluate("import('./words.js').then((words) => words.inLocalTime('at 2020-01-01T00:00:00Z'))")
    assert re.fullmatch(r"at Jan 1, 2020, 5:30\sAM", local)


async def test_limits_flavors_and_long_names_fit_any_screen(lab, page):
    long = "x" * 63
    for each in FLAVORS:
        await lab.nodes(8, labels=each["nodeSelector"], memory="32843184Ki", **{GPU: 4})
    await lab.queues(queue(long, queue(long)), queue("b"), flavors=FLAVORS)
    await lab.create(*pods("y" * 240, 2, 2.005, gpu=3, memory="3G", notes={"muster.sh/queue": f"root.{long}.{long}"}))
    await lab.until_running("y", 2)
    shrunk = queue(long, queue(long), max={"cpu": 2, f"{GPU}@h100": 4})
    spent = [{"resource": GPU, "hours": 0, "per": "week", "whenSpent": "wait"}]
    await lab.queues(shrunk, queue("b", properties={"paused": "true"}, budgets=spent), flavors=FLAVORS)
    await lab.create(pod("z" * 250, queue="b"))
    await expect(item(page, "waiting", "zzz")).to_contain_text("paused")
    await assert_fits_every_screen(page, "long-jobs")
    await page.get_by_role("link", name="zzz").click()
    await expect(page.locator("#why-section")).to_contain_text("muster move")
    await assert_fits_every_screen(page, "long-job")
    await tab(page, "Queues").click()
    for text in ("over its max", "4.01 cpu of max 2", f"3 {GPU}@h100 of max 4"):
        await expect(queue_row(page, f"root.{long}")).to_contain_text(text)
    await expect(page.locator("#budgets-section")).to_contain_text("Spent, so new work waits until")
    await assert_fits_every_screen(page, "long-queues")


async def test_a_member_sees_their_namespace_and_is_told_what_they_may_not_read(lab, dashboard):
    await lab.nodes(2)
    await lab.queues(queue("ours"), queue("theirs"))
    await lab.create(*gang("secret", 2, queue="theirs"), ns=await lab.namespace())
    await lab.until_running("secret", 2)
    await lab.create(*gang("mine", 2, queue="ours"))
    viewer = await lab.viewer()
    viewer.write_text(viewer.read_text().replace('"context": {', f'"context": {{"namespace": "{lab.ns}", '))
    page = (await dashboard(kubeconfig=viewer)).page
    await page.get_by_role("link", name="mine").click()
    await expect(page.locator("#why-section")).to_contain_text("To start")
    await expect(page.locator("#status")).to_have_text("Live")
    assert "secret" not in await page.inner_text("main")
    await tab(page, "Queues").click()
    await expect(page.locator("#queues .name")).to_have_text(["root", "ours"])

    await lab.kubectl("create", "serviceaccount", "narrow")
    await lab.kubectl("create", "rolebinding", "n", "--clusterrole=muster-viewer", f"--serviceaccount={lab.ns}:narrow")
    page = (await dashboard("-n", lab.ns, kubeconfig=await lab.box.kubeconfig_of(lab.ns, "narrow"))).page
    await expect(item(page, "waiting", "mine")).to_contain_text("2 pods")
    await expect(page.locator("main")).to_contain_text("You may not read pods")
    await tab(page, "Queues").click()
    await expect(page.locator("#preemptions-section")).to_contain_text(f"ClusterRole view in namespace {lab.ns}")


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
    await tab(page, "Queues").click()
    for shown in (5, 50):
        await expect(page.locator("#preemptions-section .more")).to_contain_text(f"{shown} of 69 shown")
        await page.get_by_role("button", name="Show more").press("Enter")
    await expect(page.locator("#preemptions > li", has_text=markup)).to_have_count(69)
    await expect(page.get_by_role("button", name="Show fewer")).to_be_focused()
    assert not await page.locator("img").count()


async def test_it_only_reads_and_answers_only_to_its_own_host_name(dashboard):
    url = (await dashboard()).url
    async with aiohttp.ClientSession() as session:
        state = await (await session.get(f"{url}state")).json()
        assert state.keys() >= {"version", "namespace", "hidden", "queues", "gangs", "preemptions"}
        assert (await session.get(f"{url}state?since={state['version']}")).status == 204
        assert (await session.get(f"{url}state", headers={"Host": "rebound.example"})).status == 403
        assert (await session.get(f"{url}explain", headers={"Sec-Fetch-Site": "cross-site"})).status == 403
        assert "problem" in await (await session.get(f"{url}explain?open=--help")).json()
        assert (await session.get(f"{url}view?waiting=-1&queues=many")).status == 200
        assert (await session.post(f"{url}state")).status == 405


async def test_two_thousand_queues_start_folded_and_can_be_opened_and_searched(lab, page):
    await lab.queues(*(queue(f"org{a:02}", *(queue(f"team{b:02}") for b in range(49))) for a in range(40)))
    await tab(page, "Queues").click()
    await expect(page.locator("#queues tr")).to_have_count(41, timeout=120_000)
    await page.get_by_role("button", name="org07").click()
    await expect(page.locator("#queues tr")).to_have_count(90, timeout=120_000)
    await page.get_by_label("Search").fill("team48")
    await expect(page.locator("#queues tr")).to_have_count(81, timeout=120_000)
    await lab.create(pod("p", queue="root.org39.team48"))
    await expect(queue_row(page, "root.org39.team48").locator(".waits")).to_have_text("1", timeout=120_000)


async def test_five_thousand_nodes_can_be_searched_and_walked_with_one_tab_stop(page):
    node = {"has": [8, 64], "closed": False, "reserved": False, "tainted": False, "state": ""}
    nodes = [node | {"name": f"gpu-{n}", "free": [n % 5, 32], "work": {"names": [], "count": 1}} for n in range(5000)]
    flavor = {"flavor": "", "count": 5000, "resources": [GPU, "cpu"], "units": ["", ""], "nodes": nodes}
    flavor |= {"allocatable": [40_000, 320_000], "free": [10_000, 160_000], "reserved": [0, 0], "unusable": [0, 0]}
    flavor["holders"] = {"rows": [], "total": 0, "nodesWithUnnamed": 5000}
    await page.route("**/nodes", lambda route: route.fulfill(json={"flavors": [flavor]}))
    await tab(page, "Nodes").click()
    await page.get_by_label("Would a pod fit").fill("4")
    await expect(page.locator(".map .fits")).to_have_count(1000)
    await page.locator('.map [tabindex="0"]').press("ArrowRight")
    await expect(page.locator(".node-detail h3")).to_have_text("gpu-1")
    await assert_fits_every_screen(page, "many-nodes")
    await page.get_by_label("Search").fill("gpu-49")
    await expect(page.locator(".map button")).to_have_count(1)
