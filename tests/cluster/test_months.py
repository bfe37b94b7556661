"""Usage by month, in a real API server."""

import csv
import io
import json
import time
from collections import Counter
from contextlib import suppress

import pytest

from muster import names
from muster.kube.client import path
from muster.reconciler.usage import day_book, reports
from muster.reconciler.usage.months import Months, days_of_month, kept_months, month_name
from muster.reconciler.usage.reports import COPIED_DAY_LABEL, COPY, DAY, DAYS_KEPT, Row, Sheet, Submitter, day_name
from muster.views.usage import summary

MARCH = days_of_month(reports.day_named("2020-03-01"))
CPU_HOUR = 1000 * 3600


class Crash(Exception):
    pass


def crashing(api, writes):
    """Returns a client that crashes instead of making more than that many writes."""
    client, left = api.guarded(None), [writes]

    async def once(method, *arguments, **options):
        left[0] -= method != "GET"
        if left[0] < 0:
            raise Crash
        return await api.once(method, *arguments, **options)

    client.once = once
    return client


@pytest.fixture
async def lab(lab):
    """The lab, without the earlier days and months that a test leaves."""
    yield lab
    today = day_name(reports.day_of(time.time()))
    for label in (f"{reports.DAY_LABEL},{reports.DAY_LABEL}!={today}", "muster.sh/month"):
        await lab.api.call("DELETE", reports.list_url(None), params={"labelSelector": label})


def sheet(day, namespace, users=("ann", "bob")):
    """Each user has used two CPU-hours, lost one of them, and held three."""
    figures = [{"cpu": hours * CPU_HOUR} for hours in (2, 3, 1)]
    return Sheet((day + 1) * DAY, [Row(Submitter("root.ml", namespace, user), *figures) for user in users])


async def store(lab, days, users=("ann", "bob")):
    """Stores the days as a leader does. In the namespace's copy, every other one has a report of its own."""
    small = {}
    for day in days:
        rows = sheet(day, lab.ns, users)
        await lab.api.apply(reports.sheet_url(day, 0), reports.report(day, rows))
        if day % 2:
            url = path("usagereports", lab.ns, f"{COPY}-{day_name(day)}.0")
            await lab.api.apply(url, reports.report(day, rows, COPIED_DAY_LABEL))
        else:
            small[day_name(day)] = reports.encoded(rows)
    body = {"apiVersion": names.API_VERSION, "kind": "UsageReport", "status": {"days": small}}
    await lab.api.apply(path("usagereports", lab.ns, COPY), body, fieldManager=f"from-{days[0]}")


async def hours_in_march(lab, source):
    sheets, _ = await Months(lab.api, source).read(MARCH)
    rows = summary(sheets, "user", lab.ns, time.time())
    return {row["user"]: (row["hours"], row["unusedSeatHours"], row["preemptedHours"]) for row in rows}


@pytest.mark.parametrize("is_copy", [False, True], ids=["the cluster's", "a namespace's"])
async def test_a_month_is_right_whichever_write_a_crash_prevents(lab, monkeypatch, is_copy):
    monkeypatch.setattr(day_book, "SHEET_BYTES", 500)  # So each user needs a part.
    source = lab.ns if is_copy else None
    await store(lab, range(MARCH.start - 1, MARCH.stop + 1))
    expected = dict.fromkeys(("ann", "bob"), (62, 93, 31))
    await Months(lab.api, source).sum_up(MARCH[1], MARCH.stop)
    for writes in range(9):  # Each leader comes a day later, and gets one write further.
        with suppress(Crash):
            await Months(crashing(lab.api, writes), source).sum_up(MARCH[2 + writes], MARCH.stop)
        assert await hours_in_march(lab, source) == expected
    await Months(lab.api, source).sum_up(MARCH.stop, MARCH.stop)
    assert await hours_in_march(lab, source) == expected
    left = await reports.read_days(lab.api, range(MARCH.start - 1, MARCH.stop + 1), source)
    assert [day for day, _ in left] == [MARCH.stop]
    found = (await lab.api.get(reports.list_url(source)))["items"]
    totals = [name.removeprefix(f"{COPY}-") for each in found if "2020-03" in (name := each["metadata"]["name"])]
    assert totals == ["2020-03.to-31.1-of-2", "2020-03.to-31.2-of-2"]


async def test_a_late_change_to_a_day_that_is_still_kept_reaches_its_month(lab):
    await store(lab, MARCH[:4], ["ann"])
    await Months(lab.api).sum_up(MARCH[2], MARCH.stop)
    changed = sheet(MARCH[2], lab.ns, ["ann"])
    changed.rows[0].preempted = {"cpu": 2 * CPU_HOUR}
    await lab.api.apply(reports.sheet_url(MARCH[2], 0), reports.report(MARCH[2], changed))
    assert await hours_in_march(lab, None) == {"ann": (8, 12, 5)}
    await Months(lab.api).sum_up(MARCH.stop, MARCH.stop)
    assert await hours_in_march(lab, None) == {"ann": (8, 12, 5)}


async def test_a_month_that_is_too_large_for_one_object_keeps_every_name(lab):
    users = [f"{number}-{'<' * 200}" for number in range(2000)]
    for index, day in enumerate(MARCH[:4]):
        await lab.api.apply(reports.sheet_url(day, 0), reports.report(day, sheet(day, lab.ns, users[index::4])))
    await Months(lab.api).sum_up(MARCH.stop, MARCH.stop)
    assert not await reports.read_days(lab.api, MARCH)
    assert await hours_in_march(lab, None) == dict.fromkeys(users, (2, 3, 1))


@pytest.mark.slow
async def test_a_leader_that_finds_old_days_sums_them_and_a_bill_is_one_command(lab):
    today = reports.day_of(time.time())
    oldest = next(iter(kept_months(today).values()))
    split = days_of_month(today - DAYS_KEPT - 1)
    await store(lab, [oldest.start - 1, oldest.start, *split])
    viewer = await lab.viewer()

    async def bill(days, *flags, **options):
        code, output = await lab.muster("usage", "-n", lab.ns, "--month", month_name(days.start), *flags, **options)
        assert code == 0, output
        return output

    async def old_days():
        found = (await lab.api.get(path("usagereports")))["items"]
        return {name for each in found for name in reports.texts_in(each) if name < day_name(today - DAYS_KEPT)}

    before = await bill(split, "--by", "queue,user")
    await lab.restart_reconciler()
    await lab.until_equal(old_days, {day_name(oldest.start), day_name(today - DAYS_KEPT - 1)})  # The totals' last days.
    assert await bill(split, "--by", "queue,user") == before == await bill(split, "--by=queue,user", kubeconfig=viewer)
    assert before.splitlines()[2].split()[:4] == ["root.ml", "ann", "cpu", f"{2 * len(split)}.0"]
    rows = csv.DictReader(io.StringIO(await bill(oldest, "--by=namespace", "--by=user", "-ocsv", kubeconfig=viewer)))
    assert Counter((row["namespace"], row["user"], row["hours"]) for row in rows) == Counter(
        [(lab.ns, "ann", "2.0"), (lab.ns, "bob", "2.0")]
    )
    answer = json.loads(await bill(oldest, "-o", "json"))
    assert [answer["since"], answer["until"]] == [f"{day_name(day)}T00:00:00Z" for day in (oldest.start, oldest.stop)]
    code, output = await lab.muster("usage", "--month", month_name(split.start), "--by", "day")
    assert code == 1 and "are now one sum" in output
