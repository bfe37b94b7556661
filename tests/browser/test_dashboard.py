"""`muster dashboard` in real Chromium. SCREENSHOT=docs/dashboard.png renews the README's picture."""

import os
import re
import shutil
import sys

import aiohttp
import pytest
from playwright.async_api import async_playwright, expect

from muster.bundled import bundled
from muster.kube.client import path
from tests.cluster.conftest import box, lab  # noqa: F401
from tests.cluster.objects import GPU, driver, executor, gang, pod, queue

expect.set_options(timeout=25_000)


@pytest.fixture
async def url(lab):  # noqa: F811
    command = [sys.executable, "-m", "muster", "dashboard", "--port=0"]
    server = lab.box.plane.run(f"dashboard-{lab.ns}", command, KUBECONFIG=str(lab.box.plane.kubeconfig))
    yield (await lab.until(lambda: re.search(r"http://\S+", server.output())))[0]
    server.kill()


@pytest.fixture
async def page(url):
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, problems = await browser.new_page(viewport={"width": 1200, "height": 800}), []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("request", lambda request: request.url.startswith(url) or problems.append(request.url))
        await page.goto(url)
        yield page
        await browser.close()
    assert not problems


def row(page, table, text):
    return page.locator(f"#{table} tr", has_text=text).first


async def test_the_page_follows_queues_seats_reasons_and_preemptions_in_light_and_dark(lab, page):  # noqa: F811
    await lab.nodes(8, 8, 8, 8, **{GPU: 4})
    example = (bundled("examples") / "queues" / "queues.yaml").read_text()
    hasty = example.replace('submitacl: "*"', 'submitacl: "*"\n            properties: {preemption.delay: 1ms}')
    await lab.box.kubectl("apply", "-f", "-", stdin=hasty)
    for name in ("ml", "data"):
        await lab.box.add_namespace(name)
        lab.namespaces.append(name)
    await lab.create(*gang("pretrain", 4, 2, gpu=2, queue="nlp"), *gang("finetune", 4, gpu=2, queue="vision"), ns="ml")
    await lab.create(driver("ingest", (7, 2), queue="etl"), *(executor("ingest", n, 2) for n in range(4)), ns="data")
    await expect(row(page, "gangs", "ingest")).to_contain_text("5 of 8 · 3 held")
    await lab.create(*gang("weekly", 3, 2, queue="reports"), ns="data")
    await lab.until_running("weekly", 3)
    await lab.create(*gang("serve", 2, 2, queue="production"), ns="ml")
    await expect(row(page, "preemptions", "ingest")).to_contain_text("preempted for ml/serve")
    await expect(row(page, "gangs", "serve")).to_contain_text("Running")
    await expect(row(page, "gangs", "finetune")).to_contain_text(f"under its max of 12 {GPU}")
    await expect(row(page, "queues", "ml")).to_contain_text("12 cpu · 12 guaranteed · max 24")

    if target := os.environ.get("SCREENSHOT"):
        await page.screenshot(path=target, full_page=True)
    colours = set()
    for scheme in ("light", "dark"):
        await page.emulate_media(color_scheme=scheme)
        colours.add(await page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2


async def test_users_text_stays_text(lab, page):  # noqa: F811
    markup = "<img src=x onerror=alert(1)>"
    event = {
        "metadata": {"name": "forged"},
        "involvedObject": {"namespace": lab.ns, "name": "forged"},
        "reason": "Preempted",
        "source": {"component": "muster"},
        "message": markup,
    }
    await lab.api.create(path("events", lab.ns), event)
    await expect(row(page, "preemptions", "forged")).to_contain_text(markup)
    assert not await page.locator("img").count()


async def test_it_only_reads_and_answers_only_to_its_own_host_name(url):
    async with aiohttp.ClientSession() as session:
        assert (await session.get(f"{url}state")).status == 200
        assert (await session.get(f"{url}state", headers={"Host": "rebound.example"})).status == 403
        assert (await session.post(f"{url}state")).status == 405


async def test_two_thousand_queues_start_folded_and_can_be_opened_and_searched(lab, page):  # noqa: F811
    await lab.queues(*(queue(f"org{a:02}", *(queue(f"team{b:02}") for b in range(49))) for a in range(40)))
    await expect(page.locator("#queues tr")).to_have_count(41, timeout=120_000)
    await page.get_by_role("button", name="org07").click()
    await expect(page.locator("#queues tr")).to_have_count(90, timeout=120_000)
    await page.get_by_label("Filter").fill("team48")
    await expect(page.locator("#queues tr")).to_have_count(40, timeout=120_000)
    await lab.create(pod("p", queue="root.org39.team48"))
    await expect(row(page, "queues", "root.org39.team48").locator(".waits")).to_have_text("1", timeout=120_000)
