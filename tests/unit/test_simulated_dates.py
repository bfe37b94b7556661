"""The simulator with a date, bookings, budgets, opportunistic work and nodes that fail."""

import json
import random

import pytest

from muster.dialects.queue_file.parse import parse_queue_file
from muster.dialects.yaml_nodes import YamlError
from muster.simulator.engine import Simulation
from muster.simulator.workload import parse_workload
from tests.cluster.objects import queue, queue_file
from tests.unit.test_commands import muster

HOUR, DAY = 3600, 86400
MONDAY = "2027-01-11T00:00:00Z"


def workload(*jobs, start=MONDAY, failures=(), nodes=4):
    listed = [{"name": f"j{n}", "queue": "a", "resources": {"cpu": 1}} | job for n, job in enumerate(jobs)]
    group = {"count": nodes, "resources": {"cpu": 1}, "failures": failures}
    return json.dumps({"start": start, "nodes": [group], "jobs": listed}, indent=1)


def play(text, *bookings, **settings):
    tree = parse_queue_file(queue_file(queue("a", **settings), queue("b"), bookings=bookings)).tree
    return Simulation(tree, parse_workload(text)).run(None)


def times(result):
    return [(job.started, job.ended) for job in result.jobs]


def booking(start="2027-01-11T08:00:00Z", duration="4h", **fields):
    return {"name": "firmware", "start": start, "duration": duration, **fields}


def budget(hours, per):
    return [{"resource": "cpu", "hours": hours, "per": per, "whenSpent": "wait"}]


def test_a_date_changes_no_time_in_the_results():
    jobs = {"pods": 4, "at": "0.1s", "runs": "1h", "limit": "1h"}, {"at": "1m", "runs": "9h", "deleted": "2h"}
    dated, undated = (play(workload(*jobs, start=start)) for start in (MONDAY, None))
    assert dated.summary() == undated.summary() and times(dated) == [(0.1, 3600.1), (3600.1, 7200)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (workload(start="2027-01-11T00:00:00"), "line 2: .* has no time zone"),
        (workload(failures=[{"at": "1h", "count": 5}]), "line 10: 5 nodes cannot fail in a group of 4"),
        (workload(failures=[{"at": "1h", "lasts": "0"}]), "must last longer than 0s"),
        (workload(failures=[{"at": "soon"}]), "'soon' is not a duration"),
    ],
)
def test_a_bad_start_or_failure_gets_its_line_and_cause(text, cause):
    with pytest.raises(YamlError, match=cause):
        parse_workload(text)


def test_without_a_start_the_report_says_what_becomes_of_bookings_and_budgets():
    result = play(workload({"runs": "9h"}, start=None), booking("1970-01-01T01:00:00Z"), budgets=budget(99, "week"))
    bookings, budgets = result.summary()["warnings"]
    assert bookings.startswith("the bookings are left out") and "`start: " in bookings and "1 January" in budgets
    assert times(result) == [(0, 9 * HOUR)]


@pytest.mark.parametrize("every", [{}, {"every": "1d"}])
@pytest.mark.parametrize("pods", [1, 4])
def test_a_run_lasts_until_work_behind_a_booking_has_run_and_no_longer(every, pods):
    result = play(workload({"pods": pods, "runs": "9h", "limit": "10h"}), booking(**every))
    assert times(result) == [(12 * HOUR, 21 * HOUR)] and result.seconds == 21 * HOUR


def test_work_that_fits_no_gap_between_bookings_does_not_make_the_run_longer():
    result = play(workload({"runs": "1h", "limit": "2d"}), booking(every="1d"))
    assert times(result) == [(None, None)] and result.seconds == HOUR and "firmware" in result.queue("root.a").reason


def test_a_run_ends_though_bookings_preempt_a_job_for_ever():
    result = play(workload({"runs": "2d"}), booking(every="1d"))
    assert times(result) == [(0, None)] and result.seconds < 5 * DAY
    assert "bookings preempt it each time" in result.summary()["warnings"][0]


def test_a_job_beside_the_booked_nodes_runs_to_its_end():
    result = play(workload({"runs": "30d", "limit": "31d"}), booking(every="1d", nodes=1))
    assert times(result) == [(0, 30 * DAY)]


def test_the_report_names_the_booking_that_a_pod_was_preempted_for(tmp_path):
    (tmp_path / "q").write_text(queue_file(queue("a"), bookings=[booking()]))
    (tmp_path / "w").write_text(workload({"runs": "9h"}))
    shown = " ".join(muster("simulate", tmp_path / "q", tmp_path / "w").stdout.split())
    assert shown.startswith("21h with") and "booking firmware" in shown.partition("at 8h, default/j0-0: ")[2]


@pytest.mark.parametrize(("per", "days"), [("week", 7), ("month", 21)])
def test_a_run_lasts_until_work_has_had_each_period_that_it_needs(per, days):
    result = play(workload({"runs": "2h", "count": 3, "every": "3h", "pods": 4}), budgets=budget(1, per))
    assert [job.started for job in result.jobs[:2]] == [0, days * DAY] and result.queue("root.a").finished == 12


def test_a_budget_of_nothing_does_not_make_the_run_longer():
    result = play(workload({"runs": "2h"}), budgets=budget(0, "week"))
    assert times(result) == [(None, None)] and result.seconds == HOUR


def test_opportunistic_work_yields_to_other_work():
    result = play(workload({"pods": 4, "runs": "2h", "opportunistic": True}, {"queue": "b", "at": "1h", "runs": "1h"}))
    assert result.jobs[1].wait <= 30 and result.summary()["queues"][0]["preempted"] == 4


@pytest.mark.parametrize(
    ("pods", "lasts", "ended", "evicted"),
    [
        pytest.param(3, None, 3 * HOUR, 0, id="a spare node"),
        pytest.param(4, "5m", 3 * HOUR + 300, 0, id="back before the timeout"),
        pytest.param(4, "1d", DAY + 3 * HOUR, 4, id="back after it"),
        pytest.param(4, None, None, 4, id="never back"),
    ],
)
def test_a_gang_that_loses_a_node_is_repaired_or_queues_again(pods, lasts, ended, evicted):
    result = play(workload({"pods": pods, "runs": "2h"}, failures=[{"at": "1h", "lasts": lasts, "count": 1}]))
    (leaf,) = result.summary()["queues"]
    assert times(result) == [(0, ended)] and (leaf["lost"], leaf["preempted"]) == (1, 0)
    assert leaf["finished"] == (pods if ended else 0) and bool(result.evictions) == bool(evicted)


def test_a_node_is_back_when_its_last_failure_is_over():
    failures = [{"at": "1h", "lasts": "4h"}, {"at": "2h", "lasts": "1h"}, {"at": "9d"}]
    result = play(workload({"runs": "2h"}, failures=failures))
    assert times(result) == [(0, 7 * HOUR)] and result.seconds == 7 * HOUR
    assert result.mean_part("root", "cpu") == pytest.approx(3 / 7 / 4)


@pytest.mark.parametrize("seed", range(40))
def test_every_pod_finishes_once_however_nodes_fail_and_come_back(seed):
    rng = random.Random(seed)

    def minutes(most):
        return f"{rng.randint(1, most)}m"

    jobs = [
        {"pods": rng.randint(1, 4), "gang": rng.random() < 0.8, "at": minutes(99), "runs": minutes(99)}
        for _ in range(6)
    ]
    failures = [{"at": minutes(300), "lasts": minutes(60), "count": rng.randint(1, 4)} for _ in range(6)]
    result = play(workload(*jobs, failures=failures))
    leaf = result.queue("root.a")
    assert (leaf.finished, leaf.running, leaf.waiting) == (sum(job["pods"] for job in jobs), 0, 0)
    assert result.seconds == max(job.ended for job in result.jobs)


@pytest.mark.parametrize(
    ("notice", "expected"),
    [({}, [(0, 8400), (1200, 4800)]), ({"notice": "90s"}, [(0, 7200), (1290, 4890)])],
)
def test_a_job_with_notice_delays_its_preemptor_and_goes_on_from_its_checkpoint(notice, expected):
    filler = {"pods": 4, "runs": "1h", "opportunistic": True, **notice}
    assert times(play(workload(filler, {"pods": 4, "at": "20m", "runs": "1h"}))) == expected
