"""Resource-seconds, against a plain sum over the same runs."""

import json
import random
from collections import Counter, defaultdict

import msgspec
import pytest

from muster.core.values.actions import Charge
from muster.core.values.model import Owner
from muster.core.values.resources import FrozenMap, on_flavor
from muster.kube import objects as k8s
from muster.reconciler.read.ended_pods import EndedPods
from muster.reconciler.usage import reports
from muster.reconciler.usage.meter import Meter
from muster.reconciler.usage.reports import DAY, OTHERS, Row, Sheet, Submitter
from muster.views.usage import days_since, summary
from tests.unit.builders import GPU, amounts
from tests.unit.world import World

NOON, HOUR = 20_000.5 * DAY, 3600
ANN = Owner("root.q", "ns", "ann")
LARGEST_OBJECT = 1_500_000


class Leader:
    """A meter, with the reports that it has written."""

    def __init__(self):
        self.stored = defaultdict(dict)
        self.take_over(NOON)

    def take_over(self, now, live=(), ended=(), last_led=0):
        first = max((day for day, sheets in self.stored.items() if sheets), default=reports.day_of(now)) - 1
        self.meter = Meter()
        self.meter.recover(
            {d: self.stored[d] for d in range(first, reports.day_of(now) + 1)}, live, ended, last_led, now
        )

    def note(self, charge, times, now):
        self.meter.note(charge.owner, charge.amounts, times, now, is_seat=charge.is_seat)

    def start(self, owner, size, now=NOON, is_seat=False):
        self.note(charge := Charge(owner, size, now, is_seat), 1, now)
        return charge

    def preempt(self, charge, now):
        self.note(charge, -1, now)
        self.meter.note_preempted(charge, now)

    def write(self, now):
        meter = self.meter
        for day in meter.days_to_open():
            meter.open_day(day, self.stored[day], now)
        meter.mark_busy_sheets(now)
        for day, number in meter.changed_sheets:
            text = reports.encoded(meter.books[day].sheet(number, now))
            self.stored[day][number] = msgspec.json.decode(text, type=Sheet)
        meter.changed_sheets.clear()
        meter.changed_namespaces.clear()
        meter.close_days(())

    def sheets(self):
        return [(day, sheet) for day, sheets in self.stored.items() for sheet in sheets.values()]

    def hours(self, now, by="user", resource="cpu", column="hours"):
        return {row[by]: row[column] for row in summary(self.sheets(), by, None, now) if row["resource"] == resource}


def play(seed, events):
    """Returns the leader after random work, the CPU-hours by column and user, and the time."""
    rng, leader, now = random.Random(seed), Leader(), NOON
    live, ended, expected = [], [], defaultdict(Counter)

    def wait(seconds):
        for each in live:
            column = "unusedSeatHours" if each.is_seat else "hours"
            expected[column][each.owner.user] += each.amounts["cpu"] / 1000 * seconds / HOUR
        return now + seconds

    for _ in range(200):
        now = wait(rng.choice([1, 60, 1800, 20_000]))
        owner, size = Owner("root.q", "ns", f"u{rng.randrange(4)}"), amounts(rng.randint(1, 3))
        pods = [each for each in live if not each.is_seat]
        match rng.choice(events):
            case "start" | "seat" as event:
                live.append(leader.start(owner, size, now, is_seat=event == "seat"))
            case "end" if live:
                leader.note(each := live.pop(rng.randrange(len(live))), -1, now)
                ended += [] if each.is_seat else [(each, now)]
            case "preempt" if pods:
                live.remove(each := rng.choice(pods))
                leader.preempt(each, now)
                expected["preemptedHours"][each.owner.user] += each.amounts["cpu"] / 1000 * (now - each.since) / HOUR
            case "write":
                leader.write(now)
            case "crash" if leader.sheets():
                leader.take_over(now, live, ended, now)
            case "restart":
                leader.write(stopped := now)
                now = wait(rng.choice([1, 600, 3 * DAY / 2]))
                if pods:  # It finishes while nobody leads.
                    live.remove(pods[0])
                    ended.append((pods[0], now))
                now = wait(rng.choice([1, 600]))
                leader.take_over(now, live, ended, stopped - 2)
    leader.write(now)
    return leader, expected, now


@pytest.mark.parametrize("seed", range(15))
def test_no_pods_hours_are_lost_or_doubled_by_crashes_late_writes_or_midnight(seed):
    leader, expected, now = play(seed, ["start", "start", "end", "end", "write", "crash"])
    assert leader.hours(now) == pytest.approx(expected["hours"], abs=1e-4)


@pytest.mark.parametrize("seed", range(15))
def test_a_clean_restart_loses_nothing_in_any_column_however_long_it_takes(seed):
    leader, expected, now = play(seed, ["start", "start", "seat", "end", "end", "preempt", "write", "restart"])
    assert len(expected) == 3
    for column, wanted in expected.items():
        assert +Counter(leader.hours(now, column=column)) == pytest.approx(+wanted, abs=1e-3), column
    rows = [row for _, sheet in leader.sheets() for row in sheet.rows]
    assert all(row.preempted.get("cpu", 0) <= row.used["cpu"] for row in rows)


def test_a_pod_or_seat_that_vanished_with_the_leader_counts_until_that_last_led():
    leader = Leader()
    leader.start(ANN, amounts(2))
    leader.start(ANN, amounts(4), is_seat=True)
    leader.write(NOON + 60)
    leader.take_over(NOON + 2 * HOUR, last_led=NOON + HOUR / 2)
    leader.write(NOON + 2 * HOUR)
    assert leader.hours(NOON + 3 * HOUR) == {"ann": 1}
    assert leader.hours(NOON + 3 * HOUR, column="unusedSeatHours") == {"ann": 2}


def test_a_pod_that_muster_did_not_start_counts_on_across_a_restart():
    leader, adopted = Leader(), Charge(ANN, amounts(1), None)
    leader.note(adopted, 1, NOON)
    leader.write(NOON + HOUR)
    leader.take_over(NOON + 3 * HOUR, [adopted], [], NOON + 2 * HOUR)
    leader.write(NOON + 3 * HOUR)
    assert leader.hours(NOON + 4 * HOUR) == {"ann": 4}


def test_a_reader_counts_what_has_run_since_the_last_write_and_splits_days():
    leader = Leader()
    leader.start(ANN, FrozenMap({f"{GPU}@h100": 8}))
    leader.write(NOON + DAY / 2 + 60)
    assert leader.hours(NOON + DAY, "day", f"{GPU}@h100") == {"2024-10-04": 96, "2024-10-05": 96}
    assert len(days_since(7 * DAY, NOON)) == 7 and len(days_since(1000 * DAY, NOON)) == 41


def test_a_preempted_pods_hours_are_lost_on_the_days_on_which_it_ran():
    leader = Leader()
    victim = leader.start(ANN, amounts(1))
    leader.write(NOON + 4 * DAY)
    leader.preempt(victim, NOON + 4 * DAY)
    leader.write(NOON + 4 * DAY)
    lost = leader.hours(NOON + 4 * DAY, "day", column="preemptedHours")
    assert list(lost.values()) == [12, 24, 24, 24, 12] and lost == leader.hours(NOON + 4 * DAY, "day")


def test_no_more_is_lost_than_was_used_by_a_victim_that_grew_or_in_an_earlier_releases_report():
    leader = Leader()
    small = leader.start(ANN, amounts(1))
    leader.note(small, -1, NOON + HOUR)
    leader.preempt(leader.start(ANN, amounts(3), NOON + HOUR)._replace(since=NOON), NOON + 2 * HOUR)
    leader.write(NOON + 2 * HOUR)
    ((_, sheet),) = leader.sheets()
    assert sheet.rows[0].preempted == sheet.rows[0].used == {"cpu": 4000 * HOUR}
    old = Sheet(DAY, [Row(Submitter("root.q", "ns", "ann"), {GPU: HOUR}, preempted={GPU: 50 * HOUR})])
    assert summary([(0, old)], "day", None, NOON)[0]["preemptedHours"] == 1


@pytest.mark.parametrize("flavors", [8, 300])
def test_one_user_keeps_every_resource_on_every_flavor(flavors):
    leader = Leader()
    for number in range(flavors):
        leader.start(ANN, on_flavor(amounts(1, 1, memory=2**30, pods=1), f"f{number}"))
    leader.write(NOON + HOUR)
    found = {row["resource"]: row["hours"] for row in summary(leader.sheets(), "user", None, NOON + HOUR)}
    plain = dict.fromkeys(("cpu", "memory", GPU), flavors)
    assert found == plain | {f"{name}@f{number}": 1 for name in plain for number in range(flavors)}


def test_two_users_with_long_names_stay_apart():
    leader = Leader()
    for last in "ab":
        leader.start(Owner("root.q", "ns", "x" * 5000 + last), amounts(1))
    leader.write(NOON + HOUR)
    assert [(len(user), hours) for user, hours in leader.hours(NOON + HOUR).items()] == [(253, 1)] * 2


def assert_bounded(sheets, most=LARGEST_OBJECT):
    assert len(sheets) <= 64
    assert max(len(json.dumps(reports.report(0, sheet))) for sheet in sheets) < most


def test_a_full_day_gives_up_users_names_and_keeps_the_totals_between_writes_and_over_a_restart(monkeypatch):
    monkeypatch.setattr("muster.reconciler.usage.day_book.SHEET_BYTES", 60_000)
    leader, size, live = Leader(), amounts(1, memory=2**34, pods=1), []
    for number in range(4000):
        team = f"team-{number % 20}"
        live.append(
            leader.start(Owner(f"root.department.{team}", team, f"system:serviceaccount:{team}:{number}"), size)
        )
    leader.write(NOON + 60)
    leader.take_over(NOON + 120, live)
    leader.write(NOON + 180)
    assert_bounded([sheet for _, sheet in leader.sheets()], 60_000)
    by_user = leader.hours(NOON + HOUR)
    assert len(by_user) > 2000 and by_user[OTHERS] > 0
    assert leader.hours(NOON + HOUR, "namespace") == {f"team-{number}": 200 for number in range(20)}


def test_a_tenant_that_makes_up_resources_fills_no_object_and_costs_others_nothing():
    leader, owner = Leader(), Owner("root.q", "noisy", '"\\' * 100)
    for number in range(400):
        size = FrozenMap({f"{'x' * 250}.example/{number}-{index}": 10**30 for index in range(64)})
        leader.start(owner, size, is_seat=True)
        leader.preempt(leader.start(owner, size), NOON + 0.123)
        leader.start(owner, size, NOON + 0.123)
    leader.start(ANN, amounts(1, 2))
    leader.write(NOON + HOUR)
    assert_bounded([sheet for _, sheet in leader.sheets()])
    assert_bounded(leader.meter.books[reports.day_of(NOON)].sheets_of("noisy", NOON + HOUR))
    assert leader.hours(NOON + HOUR, resource=GPU) == pytest.approx({"ann": 2}, abs=1e-3)
    assert leader.hours(NOON + HOUR, resource=OTHERS)[OTHERS] > 0


def ended(**status):
    world, pods = World([4]), EndedPods()
    world.add("pod")
    world.run().finish("pod")
    pods.note_finished(msgspec.convert({"metadata": {}, "status": status}, k8s.Pod), world.pods["pod"])
    return [end for _, end in pods.take()]


def test_a_pods_end_is_found_in_its_containers_its_init_containers_or_its_conditions():
    stopped = [{"state": {"terminated": {"finishedAt": "1970-01-01T01:00:00Z"}}}]
    later = [{"type": "DisruptionTarget", "lastTransitionTime": "1970-01-01T02:00:00Z"}]
    assert ended(containerStatuses=stopped, conditions=later) == ended(initContainerStatuses=stopped) == [HOUR + 0.5]
    on_a_lost_node = {"containerStatuses": [{"state": {"running": {}}}], "initContainerStatuses": stopped}
    assert ended(**on_a_lost_node, conditions=later) == [2 * HOUR + 0.5]
