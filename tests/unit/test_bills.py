"""Months, budgets and bookings in the records, the commands and the metrics."""

import time
from dataclasses import replace

import msgspec
import pytest
from prometheus_client import REGISTRY
from typer.testing import CliRunner

from muster import metrics
from muster.cli.main import app
from muster.cli.tables import budget_table, console
from muster.core.values.bookings import BookingRecord
from muster.core.values.dates import Period
from muster.core.values.queues import Budget
from muster.core.values.records import BudgetRecord
from muster.dialects.durations import parse_moment
from muster.reconciler import records
from muster.reconciler.usage import budgets
from muster.reconciler.usage.reports import DAY, Row, Sheet, Submitter, day_name
from muster.views.records import budget_at
from muster.views.usage import days_of_month, summary
from tests.released.release import FIRST
from tests.unit.builders import amounts
from tests.unit.test_meter import ANN, HOUR, Leader

NOW = parse_moment("2026-12-30T12:00:00Z")  # A Wednesday.
ROOT = replace(
    records.queue_record(FIRST.load("queue-records")["root"]),
    opportunistic=amounts(3),
    budgets=(
        BudgetRecord(Budget("cpu", 100, waits=True), NOW, 90, 2000),
        BudgetRecord(Budget("memory", 1500.5, Period.WEEK), NOW, 4),
    ),
    bookings=(
        BookingRecord("firmware", 0, 2**32, count=4),
        BookingRecord("launch", 2**32, 2**33, "root.llm", 3, 2, ("a", "b")),
    ),
)


def test_a_queue_record_reads_back_with_its_budgets_and_bookings():
    assert records.queue_record(msgspec.json.decode(msgspec.json.encode(records.queue_object(ROOT)))) == ROOT


@pytest.mark.parametrize("opportunistic", [False, True])
def test_a_gang_record_says_whether_its_run_is_opportunistic(opportunistic):
    stored = FIRST.load("gang-records")["seated"]
    stored["status"] |= {"started": "2026-12-26T19:00:00Z", "opportunistic": opportunistic}
    key, record = records.gang_record(stored)
    assert record.run.opportunistic is opportunistic
    assert records.gang_object(key, record)["status"].get("opportunistic", False) is opportunistic


@pytest.mark.parametrize(
    ("hours_later", "spent", "left", "end", "cell"),
    [
        (1, 92, 8, "2027-01-01", "8.0"),
        (6, 102, 0, "2027-01-01", "none, so new work waits"),
        (37, 2, 98, "2027-02-01", "98.0"),
    ],
)
def test_a_budget_is_counted_on_from_its_record(hours_later, spent, left, end, cell, capsys):
    found = budget_at(records.queue_object(ROOT)["status"]["budgets"][0], NOW + hours_later * HOUR)
    assert (found["spentHours"], found["leftHours"], found["periodEnd"]) == (spent, left, f"{end}T00:00:00Z")
    console().print(budget_table([{"path": "root", "budgets": [found]}]))
    assert capsys.readouterr().out.split()[-len(cell.split()) - 2 :] == [f"{spent}.0", *cell.split(), end]


def test_metrics_show_budgets_bookings_and_opportunistic_usage(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: NOW + HOUR)
    value = REGISTRY.get_sample_value
    with metrics.QUEUES.reading({"root": ROOT}):
        cpu = {"queue": "root", "resource": "cpu"}
        assert value("muster_queue_opportunistic", cpu) == 3
        assert [value(f"muster_budget_{each}", cpu | {"per": "month"}) for each in ("hours", "spent_hours")] == [
            100,
            92,
        ]
        names = [f"muster_booking_{each}" for each in ("start_timestamp_seconds", "open", "nodes_wanted", "nodes")]
        assert [value(each, {"booking": "firmware", "queue": ""}) for each in names] == [0, 1, 4, 4]
        assert [value(each, {"booking": "launch", "queue": "root.llm"}) for each in names] == [2**32, 0, 3, 2]


async def test_a_new_budget_counts_its_own_period_from_the_reports_and_from_work_that_runs(monkeypatch):
    leader = Leader()
    leader.take_over(began := NOW - 40 * DAY)
    leader.start(ANN, amounts(2), began)
    leader.start(ANN, amounts(7), began, is_seat=True)
    leader.start(replace(ANN, queue="root.q2"), amounts(1), began)
    leader.write(NOW - HOUR)
    monkeypatch.setattr(time, "time", lambda: NOW)

    async def load_day(day):
        return leader.stored[day]

    asked = [("root.q", Budget("cpu", 1)), ("root", Budget("cpu", 1, Period.WEEK)), ("root.q", Budget("memory", 1))]
    spent = await budgets.spent_so_far(asked, leader.meter, load_day)
    assert [each.hours for each in spent] == [(2 + 7) * 29.5 * 24, (2 + 7 + 1) * 2.5 * 24, 0]


def test_usage_is_split_by_several_keys_in_their_order():
    rows = [Row(Submitter(*who), {"cpu": 3_600_000}) for who in ("anx", "amx", "any", "bnx")]
    found = summary([(0, Sheet(DAY, rows))], "user,queue", None, NOW)
    assert [(*list(row.values())[:2], row["hours"]) for row in found] == [("x", "a", 2), ("x", "b", 1), ("y", "a", 1)]


@pytest.mark.parametrize(
    ("month", "last"), [("2026-12", "2026-12-31"), ("2026-02", "2026-02-28"), ("2025-11", "2025-11-30")]
)
def test_this_month_and_the_thirteen_before_it_are_kept(month, last):
    days = days_of_month(month, NOW)
    assert (day_name(days[0]), day_name(days[-1])) == (f"{month}-01", last)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--month 2027-01", "2027-01 has not begun"),
        ("--month 2025-10", "2025-10 is no longer kept"),
        ("--month 2026-13", "is not a month such as 2026-12"),
        ("--month 2026-12-01", "is not a month such as 2026-12"),
        ("--month=", "is not a month such as 2026-12"),
        ("--month 2026-12 --since 7d", "either --month or --since"),
        ("--by queue,team", "'team' is not one of queue, user, namespace, day"),
        ("--by queue,", "'' is not one of"),
    ],
)
def test_usage_names_the_flag_that_is_wrong(flags, message, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: NOW)
    result = CliRunner().invoke(app, ["usage", *flags.split()], env={"COLUMNS": "200"})
    assert result.exit_code == 2 and message in result.output
