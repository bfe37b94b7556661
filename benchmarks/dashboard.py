"""The hosted page's CPU time and memory with 200 distinct users, each of whom asks what an open page asks."""

import asyncio
import itertools
import random
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import aiohttp
import msgspec

from benchmarks.rig import cpu_seconds, megabytes, side_by_side
from muster.kube.client import path
from muster.reconciler.history.record import JOBS_ON_A_PAGE, RESOURCE, JobRecord, State, page_object
from muster.sandbox.cluster import sandbox
from tests.browser.sign_in import Issuer, bind, host_dashboard
from tests.cluster.objects import pod

VIEWERS, ADMINISTRATORS, TEAMS, NODES, PODS_OF_A_TEAM, PAGES_OF_HISTORY = 200, 10, 50, 100, 30, 2
POLL_EVERY, SECONDS = 2, 120  # Each viewer's rights are reviewed twice in that time.
# The query of each page, and the route that it asks besides.
PAGES = [
    *[("", "room")] * 3,
    ("who=all", "room"),
    ("q=train", "room"),
    ("open={job}", "explain?open={job}"),
    ("page=nodes", "nodes"),
    ("page=timeline", "plans"),
    ("page=queues", None),
    ("page=usage", "usage"),
]


async def _add_team(box, team):
    namespace, now = f"team-{team}", time.time()
    await box.add_namespace(namespace)
    await bind(box, namespace, "view", "Group", namespace)
    for page in range(PAGES_OF_HISTORY):
        records = [
            JobRecord(
                f"{team}-{page}-{n}",
                "job",
                f"sweep-{page}-{n}",
                now - 7200,
                State.SUCCEEDED,
                user=f"user-{team + TEAMS * (n % (VIEWERS // TEAMS))}@example.com",
                ended=now - 60,
            )
            for n in range(JOBS_ON_A_PAGE)
        ]
        await box.api.apply(path(RESOURCE, namespace, f"jobs-{page}"), page_object(records))


async def _keep_changing(box):
    """A pod comes every second, so the page can keep nothing for long."""
    for number in itertools.count():
        await box.api.create(path("pods", f"team-{number % TEAMS}"), pod(f"late-{number}"))
        await asyncio.sleep(1)


async def _keep_asking(session, url, token, results):
    await asyncio.sleep(random.uniform(0, POLL_EVERY))
    kind = "first poll" if "/view" in url else "question"  # The first waits for the review of the viewer's rights.
    while True:
        began = time.perf_counter()
        async with session.get(url, headers={"Authorization": f"Bearer {token}"}) as response:
            answer = msgspec.json.decode(await response.read()) if response.ok else {"problem": response.status}
        results.append((kind, time.perf_counter() - began, answer.get("problem")))
        kind = kind.removeprefix("first ")
        await asyncio.sleep(answer.get("againIn", POLL_EVERY))


async def run(_):
    with tempfile.TemporaryDirectory() as folder:
        async with Issuer(Path(folder)).running() as issuer, sandbox(api_flags=issuer.api_server_flags()) as box:
            await side_by_side(lambda n: box.kubelets.add_node(f"node-{n}", {"cpu": 4}), range(NODES))
            await box.install()
            await box.kubectl("wait", "--for=condition=Established", "crd", "--all")
            await side_by_side(lambda team: _add_team(box, team), range(TEAMS))
            await box.start_roles()
            await bind(box, "", "view", "Group", "administrators")
            for number in range(PODS_OF_A_TEAM):
                body = pod(f"train-{number}")
                await side_by_side(lambda n, body=body: box.api.create(path("pods", f"team-{n}"), body), range(TEAMS))
            return {f"{VIEWERS} viewers": await _measure(box, issuer)}


async def _measure(box, issuer):
    (server, url), results = await host_dashboard(box), []
    idle_megabytes = megabytes(server.pid)
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        tasks = [asyncio.create_task(_keep_changing(box))]
        for number in range(VIEWERS):
            name, team = f"user-{number}", f"team-{number % TEAMS}"
            issuer.groups[name] = ["administrators" if number < ADMINISTRATORS else team]
            query, other = PAGES[(number + number // TEAMS) % len(PAGES)]
            for route in filter(None, (f"view?{query}", other)):
                address = url + route.format(job=f"{team}/pod/train-{PODS_OF_A_TEAM - 1}")
                tasks.append(asyncio.create_task(_keep_asking(session, address, issuer.token(name), results)))
        spent = cpu_seconds(server)
        stopped, _ = await asyncio.wait(tasks, timeout=SECONDS, return_when=asyncio.FIRST_EXCEPTION)
        spent = cpu_seconds(server) - spent
        for task in tasks:
            task.cancel()
        for task in stopped:
            task.result()
    polls = [1000 * seconds for kind, seconds, _ in results if kind == "poll"]
    problems = Counter(problem for *_, problem in results if problem)
    return {
        "Live pods": len(box.kubelets.pods),
        "Ended jobs": TEAMS * PAGES_OF_HISTORY * JOBS_ON_A_PAGE,
        "Requests a second": len(results) / SECONDS,
        "CPU (% of a core)": 100 * spent / SECONDS,
        "Memory, no viewer (MB)": idle_megabytes,
        "Memory (MB)": megabytes(server.pid),
        "All sign in at once (s)": max(seconds for kind, seconds, _ in results if kind == "first poll"),
        "Poll, median (ms)": statistics.median(polls),
        "Poll, p99 (ms)": statistics.quantiles(polls, n=100)[-1],
        "Problems": ", ".join(f"{count} of {problem}" for problem, count in problems.items()) or "none",
    }
