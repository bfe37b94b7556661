"""The page never says "Live" over old data."""

import asyncio
import signal

from aiohttp import web
from playwright.async_api import expect

from tests.browser.looking import assert_fits_every_screen, item
from tests.cluster.objects import pod
from tests.cluster.relay import refusal, relayed


async def until_stale(page, *words):
    await expect(page.locator("#status")).to_have_text("Out of date", timeout=60_000)
    for each in ("Out of date since", *words):
        await expect(page.locator("#problems")).to_contain_text(each, timeout=60_000)


async def until_live(page):
    await expect(page.locator("#status")).to_have_text("Live", timeout=60_000)
    await expect(page.locator("#problems")).to_be_empty()


async def refuse_pod_watches(request):
    return refusal(403, "pods are forbidden") if request.path.endswith("/pods") and "watch" in request.query else None


async def sign_in_page(_):
    return web.Response(text="<html>Sign in</html>", content_type="text/html")


async def test_with_the_reconcilers_records_refused(lab, page):
    await until_live(page)
    lift = await lab.forbid("queueusages", "false", "frozen", operation="*")
    await lab.nodes(4)
    await until_stale(page, "may not write its records (queueusages)")
    assert "may not write its records" in (await lab.muster("queues"))[1]
    await lift()
    await until_live(page)


async def test_with_the_reconciler_stopped(lab, page):
    await until_live(page)
    lab.box.reconciler.process.kill()
    await lab.create(pod("p"))
    await until_stale(page, "reconciler has stopped", "muster doctor")
    await expect(item(page, "waiting", "pod in")).to_contain_text("no reason yet")
    await assert_fits_every_screen(page, "stale")
    await lab.start_reconciler()
    await until_live(page)


async def test_with_the_reconcilers_watches_refused(lab, page):
    process = lab.box.reconciler.process
    direct = process.env
    async with relayed(lab.box) as relay:
        relay.rules.append(refuse_pod_watches)
        relay.reroute(process)
        try:
            await until_stale(page, "reconciler cannot see the cluster", "pods are forbidden")
            relay.rules.clear()
            await until_live(page)
        finally:
            await process.stop()
            process.env = direct
            await lab.start_reconciler()


async def test_with_its_own_watches_refused_or_the_cluster_silent(lab, dashboard, tmp_path):
    async with relayed(lab.box) as relay:
        config = lab.box.plane.kubeconfig.read_text().replace(lab.box.plane.url, f"https://127.0.0.1:{relay.port}")
        (tmp_path / "config").write_text(config)
        relay.rules.append(refuse_pod_watches)
        page = (await dashboard(kubeconfig=tmp_path / "config")).page
        await until_stale(page, "Changes to pods are not arriving", "refuses to let them be watched")
        since = await page.locator("#problems strong").inner_text()
        relay.rules[:] = [lambda _: asyncio.Event().wait()]
        await until_stale(page, "The cluster does not answer")
        relay.rules[:] = [sign_in_page]
        await until_stale(page, "answer cannot be read", since)
        relay.rules.clear()
        await until_live(page)


async def test_with_its_own_server_hung_or_stopped(dashboard):
    served = await dashboard()
    await until_live(served.page)
    served.server.send(signal.SIGSTOP)
    await until_stale(served.page, "muster dashboard does not answer")
    served.server.send(signal.SIGCONT)
    await until_live(served.page)
    served.server.kill()
    await until_stale(served.page, "muster dashboard has stopped")
