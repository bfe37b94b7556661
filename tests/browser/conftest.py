import re
import shutil
import sys
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest
from playwright.async_api import async_playwright, expect

from muster.sandbox.cluster import sandbox
from tests.browser.sign_in import Issuer
from tests.cluster.conftest import VERSION, lab  # noqa: F401

expect.set_options(timeout=25_000)


@pytest.fixture(scope="session")
async def issuer(tmp_path_factory):
    async with Issuer(tmp_path_factory.mktemp("issuer")).running() as issuer:
        yield issuer


@pytest.fixture(scope="session")
async def box(issuer):
    async with sandbox(VERSION, issuer.api_server_flags()) as box:
        await box.start_muster()
        yield box


@pytest.fixture(scope="session")
async def browser():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser
        await browser.close()


@pytest.fixture
async def dashboard(lab, browser):  # noqa: F811
    """Starts `muster dashboard`, and opens its page. No page may throw, break its policy or ask another host."""
    problems, started = [], []

    async def start(*flags, kubeconfig=None):
        command = [sys.executable, "-m", "muster", "dashboard", "--port=0", *flags]
        name, kubeconfig = f"dashboard-{lab.ns}-{len(started)}", kubeconfig or lab.box.plane.kubeconfig
        started.append(server := lab.box.plane.run(name, command, KUBECONFIG=str(kubeconfig)))
        stack.callback(server.kill)
        url = (await lab.until(lambda: re.search(r"(?<=is at )\S+", server.output()), 120))[0]
        page = await browser.new_page(viewport={"width": 1280, "height": 800}, timezone_id="Asia/Kolkata")
        stack.push_async_callback(page.close)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda said: said.type != "error" or "net::" in said.text or problems.append(said.text))
        page.on("request", lambda request: request.url.startswith(url) or problems.append(request.url))
        await page.goto(url)
        return SimpleNamespace(page=page, url=url, server=server)

    async with AsyncExitStack() as stack:
        yield start
    assert not problems and not [each.output() for each in started if "Traceback" in each.output()]


@pytest.fixture
async def page(dashboard):
    return (await dashboard()).page
