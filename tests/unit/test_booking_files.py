"""Bookings and budgets as administrators write them."""

import json

import pytest

from muster.cli.files import check
from muster.core.values.bookings import Booking
from muster.dialects.queue_file.parse import parse_queue_file
from tests.unit.test_bookings import DAY, HOUR, RACK


def file_with(*bookings, budgets=()):
    leaves = [{"name": "llm", "budgets": budgets}, {"name": "web"}]
    root = {"name": "root", "submitacl": "*", "queues": leaves}
    return json.dumps({"partitions": [{"name": "default", "queues": [root], "bookings": bookings}]})


def parsed(*bookings, budgets=()):
    return parse_queue_file(file_with(*bookings, budgets=budgets))


WRITTEN = {"name": "a", "start": "2027-01-12T08:00:00Z", "duration": "4h"}


def test_a_booking_as_written():
    fields = {"start": "2027-01-12 09:00+01:00", "every": "28d", "queue": "LLM", "nodes": 2, "nodeSelector": RACK}
    assert parsed(WRITTEN | fields).tree.bookings == (
        Booking("a", 1799740800, 4 * HOUR, 28 * DAY, RACK, 2, "root.llm"),
    )


@pytest.mark.parametrize(
    ("bookings", "error"),
    [
        ([{"start": "2027-01-12T08:00:00"}], "has no time zone"),
        ([{"start": "2027-01-12"}], "has no time zone"),
        ([{"start": "Tuesday"}], "is not a time"),
        ([{"queue": "root.lml"}], "did you mean root.llm"),
        ([{"queue": ""}], "is empty"),
        ([{"nodeSelector": None}], "is empty"),
        ([{"nodes": 0}], "whole number from 1"),
        ([{"duration": "0"}], "between 1s and"),
        ([{"every": "4h"}], "would never end"),
        ([{}, {"start": "2028-01-12T08:00:00Z"}], "duplicate booking a"),
        ([{}, {"name": "b", "nodes": 1, "queue": "llm", "nodeSelector": RACK}], "a and b clash"),
        ([{"every": "7d"}, {"name": "b", "start": "2027-06-15T11:00:00Z"}], "a and b clash"),
        ([{}, {"name": "b", "start": "2027-01-12T12:00:00Z"}], None),
        ([{"nodeSelector": RACK}, {"name": "b", "nodes": 4}], None),
        ([{"name": f"b{index}"} for index in range(1001)], "the limit is 1000"),
    ],
)
def test_mistakes_in_bookings_are_refused(bookings, error):
    errors = [each.message for each in parsed(*(WRITTEN | each for each in bookings)).errors]
    assert [error in each for each in errors] == [True] if error else not errors


@pytest.mark.parametrize(
    ("budgets", "error"),
    [
        (
            [{"resource": "vcore", "hours": 5, "per": "week", "whenSpent": "wait"}, {"resource": "cpu", "hours": 0}],
            None,
        ),
        ([{"hours": 5}], "needs a resource"),
        ([{"resource": "cpu", "hours": "5h"}], "plain number"),
        ([{"resource": "cpu", "hours": 5, "per": "day"}], "one of month, week"),
        ([{"resource": "cpu@h100", "hours": 5}], "no flavor"),
        ([{"resource": "cpu", "hours": 5}] * 2, "two budgets of cpu per month"),
    ],
)
def test_mistakes_in_budgets_are_refused(budgets, error):
    errors = [each.message for each in parsed(budgets=budgets).errors]
    assert [error in each for each in errors] == [True] if error else not errors


def test_check_shows_each_booking_in_utc_and_each_budget(tmp_path, capsys):
    booking = WRITTEN | {"start": "2027-01-12T09:00:00+01:00", "every": "28d", "nodes": 2, "nodeSelector": RACK}
    (file := tmp_path / "queues.yaml").write_text(file_with(booking, budgets=[{"resource": "cpu", "hours": 1500000}]))
    check(file)
    shown = capsys.readouterr().out
    assert "1500000 hours of cpu a month, and then new work is opportunistic" in shown
    assert "a: 2 of the nodes with rack=0 for maintenance, from 2027-01-12T08:00:00Z for 4h, every 28d" in shown
