"""The hosted page behind the real oauth2-proxy. Its viewers have rights in a few namespaces and may list none."""

import asyncio
import json
from types import SimpleNamespace

import aiohttp
import pytest
from playwright.async_api import expect

from tests.browser.looking import item, tab
from tests.browser.sign_in import bind, host_dashboard, start_proxy
from tests.cluster.objects import booking, job, limited, pod, queue

ROUTES = ["view", "view?who=all", "view?page=timeline", "view?page=queues", "state", "room", "nodes", "plans", "usage"]


@pytest.fixture
async def hosted(lab, issuer):
    server, url = await host_dashboard(lab.box, "--rights-last=2s")
    async with aiohttp.ClientSession() as session:

        async def get(route, token=None, **headers):
            headers |= {"Authorization": f"Bearer {token}"} if token else {}
            async with session.get(url + route, headers=headers) as response:
                return response.status, await response.text()

        yield SimpleNamespace(server=server, url=url, get=get)
    await server.stop()
    assert server.exit_code == 0 and "Traceback" not in server.output()
    assert not [each for each in issuer.issued if each[:60] in server.output() or each[-30:] in server.output()]


async def sign_in(browser, url, name):
    page = await (await browser.new_context(ignore_https_errors=True)).new_page()
    await page.goto(url)
    await page.locator("input").fill(name)
    await page.keyboard.press("Enter")
    return page


async def test_two_users_see_their_own_work_and_nothing_of_the_others_by_any_route(lab, browser, issuer, hosted):
    await lab.nodes(8)
    budgets = [{"resource": "cpu", "hours": 100}]
    queues = queue("ann-queue", budgets=budgets), queue("bob-queue", budgets=budgets)
    await lab.queues(*queues, properties={"starvation.delay": "1s"}, bookings=[booking("repair", 86400)])
    homes = {"ann": lab.ns, "bob": await lab.namespace()}
    issuer.groups["bob"] = ["builders"]
    await bind(lab.box, homes["ann"], "edit", "User", "ann@example.com")
    await bind(lab.box, homes["bob"], "edit", "Group", "builders")
    for name, home in homes.items():
        for body in (pod(f"{name}-ends", queue=f"{name}-queue"), job(f"{name}-runs", 3, queue=f"{name}-queue")):
            flags = [f"--as={name}@example.com", "--as-group=builders", f"--namespace={home}"]
            await lab.box.kubectl(*flags, "create", "--validate=false", "-f-", stdin=json.dumps(limited(body, "1h")))
    await lab.until_running("", 8)
    for name in homes:
        await lab.finish(f"{name}-ends")
    for name, home in homes.items():
        await lab.create(limited(job(f"{name}-waits", 8, as_gang=True, queue=f"{name}-queue"), "1h"), ns=home)
    proxy, url = await start_proxy(lab.box, issuer, hosted.url)

    for name, other in (("ann", "bob"), ("bob", "ann")):
        page = await sign_in(browser, url, name)
        await expect(page.locator("h1")).to_have_text("Your jobs")
        await expect(page.locator("main .job")).to_have_text([f"{name}-runs", f"{name}-ends"])
        await page.get_by_role("button", name="All jobs").click()
        await item(page, "waiting", f"{name}-waits").get_by_role("link").click()
        await expect(page.locator("#why-section")).to_contain_text("To start")
        await tab(page, "Nodes").click()
        await expect(page.locator(".holders")).to_contain_text(f"{name}-runs")
        await tab(page, "Timeline").click()
        await expect(page.locator("#planned")).to_contain_text("Waits for 2 jobs, of which 1 is not named to you")
        await tab(page, "Queues").click()
        await expect(page.locator("#queues .name")).to_have_text(["root", f"{name}-queue"])
        await tab(page, "Usage").click()
        await expect(page.locator("#users-section")).to_contain_text(f"{name}@example.com", timeout=90_000)

        theirs = [f"{homes[other]}/job/{other}-{what}" for what in ("waits", "runs")]
        routes = [*ROUTES, f"explain?open={homes[name]}/job/{name}-waits", f"view?q={other}", f"usage?q={other}"]
        routes += [f"{route}?open={each}" for route in ("view", "explain") for each in theirs]
        routes += [f"view?page={each}&q=namespace:{homes[other]}" for each in ("jobs", "queues", "timeline")]
        for route in routes:
            response = await page.request.get(url + route, headers={"X-Forwarded-User": other})
            text = await response.text()
            assert response.ok and not [each for each in (f"{other}-", f"{other}@", homes[other]) if each in text], (
                route
            )

        await page.context.clear_cookies()
        await expect(page.locator("main")).to_contain_text("You are not signed in")
        assert f"{name}@" not in await page.inner_text("body")
        await page.context.close()
    proxy.kill()

    binding = await bind(lab.box, "", "view", "User", "root@example.com")
    lab.cleanups.append(lambda: lab.api.delete(binding))
    for route in ("view", "nodes", "state"):
        _, text = await hosted.get(route, issuer.token("root"))
        assert "ann-" in text and "bob-" in text, route
    assert "bob-" not in (await hosted.get("nodes", issuer.token("ann")))[1]


async def test_without_a_valid_token_no_route_answers_and_no_header_stands_in_for_one(lab, issuer, hosted):
    await lab.create(pod("secret"))
    await bind(lab.box, lab.ns, "view", "User", "ann@example.com")
    good = issuer.token("ann")
    claimed = dict.fromkeys(("X-Forwarded-User", "X-Forwarded-Email", "Impersonate-User"), "ann@example.com")
    bad = [None, "garbage", good[:-8], issuer.token("ann", lasts=-60), issuer.token("ann", audience="another")]
    for route in (*ROUTES, f"explain?open={lab.ns}/pod/secret"):
        for token in bad * 2:  # A second try must not get the server's own credentials.
            status, text = await hosted.get(route, token, **claimed)
            assert status == 401 and "secret" not in text
    assert "secret" not in (await hosted.get("view?who=all", issuer.token("eve"), **claimed))[1]
    assert "secret" in (await hosted.get("view?who=all", **{"X-Forwarded-Access-Token": good}))[1]
    async with aiohttp.request("POST", f"{hosted.url}state", headers={"Authorization": f"Bearer {good}"}) as response:
        assert response.status == 405

    reader, writer = await asyncio.open_connection(*hosted.url.split("/")[2].split(":"))
    writer.write(f"GET /view HTTP/1.1\r\nAuthorization: Bearer {good}\0\r\n\r\n".encode())
    assert b"400" in await reader.readline()  # The fixture checks that this was not logged.
    writer.close()


async def test_a_revoked_right_and_an_expired_token_stop_showing_data(lab, issuer, hosted):
    second = await lab.namespace()
    await lab.create(pod("first-pod"))
    await lab.create(pod("second-pod"), ns=second)
    revoked = await bind(lab.box, lab.ns, "view", "User", "ann@example.com")
    await bind(lab.box, second, "view", "User", "ann@example.com")
    await bind(lab.box, lab.ns, "muster-viewer", "User", "ann@example.com")  # That is no right to read pods.
    token = issuer.token("ann")

    async def seen(token):
        status, text = await hosted.get("view?who=all", token)
        return status, [each for each in ("first-pod", "second-pod") if each in text]

    await lab.until_equal(lambda: seen(token), (200, ["first-pod", "second-pod"]))
    await lab.api.delete(revoked)
    await lab.until_equal(lambda: seen(token), (200, ["second-pod"]))
    brief = issuer.token("ann", lasts=6)
    assert await seen(brief) == (200, ["second-pod"])
    await lab.until_equal(lambda: seen(brief), (401, []), 40)
