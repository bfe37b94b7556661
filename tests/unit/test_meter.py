"""Resource-seconds, against a plain sum over the same runs."""

import random
from collections import Counter

import msgspec
import pytest

from muster.core.values.actions import Charge
from muster.core.values.model import Owner
from muster.reconciler.meter import Meter
from muster.reconciler.usage_records import DAY, OTHERS, Sheet
from muster.views.usage import days_since, summary
from tests.unit.builders import GPU, amounts

NOON = 20_000.5 * DAY


def write(meter, stored, now):
    for page in list(meter.changed):
        del meter.changed[page]
        stored[page] = msgspec.json.decode(msgspec.json.encode(meter.sheet(page, now)), type=Sheet)


def hours(stored, now, by="user", resource="cpu", column="hours"):
    rows = summary([(day, sheet) for (day, _), sheet in stored.items()], by, None, now)
    return {row[by]: row[column] for row in rows if row["resource"] == resource}


@pytest.mark.parametrize("seed", range(15))
def test_nothing_is_lost_or_doubled_by_crashes_late_writes_or_midnight(seed):
    rng, meter, stored, now = random.Random(seed), Meter(), {}, NOON
    live, ended, expected = [], [], Counter()
    for _ in range(150):
        now += (step := rng.choice([1, 60, 1800]))
        for each in live:
            expected[each.owner.user] += each.amounts["cpu"] / 1000 * step / 3600
        match rng.choice(["start", "start", "end", "end", "write", "crash"]):
            case "start":
                live.append(Charge(Owner("root.q", "ns", f"u{rng.randrange(4)}"), amounts(rng.randint(1, 3)), now))
                meter.note(live[-1].owner, live[-1].amounts, 1, now, is_seat=False)
            case "end" if live:
                ended.append((each := live.pop(rng.randrange(len(live))), now))
                meter.note(each.owner, each.amounts, -1, now, is_seat=False)
            case "write":
                meter.settle(now)
                write(meter, stored, now)
            case "crash":
                meter = Meter()
                meter.recover(
                    {page: each for page, each in stored.items() if page[0] >= now // DAY - 1}, live, ended, 0, now
                )
    meter.settle(now)
    write(meter, stored, now)
    assert hours(stored, now) == pytest.approx(expected, abs=1e-4)


def test_a_pod_that_vanished_with_the_leader_counts_until_that_last_led():
    meter, stored = Meter(), {}
    meter.note(Owner("root.q", "ns", "ann"), amounts(2), 1, NOON, is_seat=False)
    write(meter, stored, NOON + 60)
    meter = Meter()
    meter.recover(stored, [], [], NOON + 1800, NOON + 7200)
    write(meter, stored, NOON + 7200)
    assert hours(stored, NOON + 9000) == {"ann": 1}


def test_a_reader_counts_what_has_run_since_the_last_write_and_splits_days():
    meter, stored = Meter(), {}
    meter.note(Owner("root.q", "ns", "ann"), {f"{GPU}@h100": 8}, 1, NOON, is_seat=False)
    meter.settle(NOON + DAY / 2 + 60)
    write(meter, stored, NOON + DAY / 2 + 60)
    assert hours(stored, NOON + DAY, "day", f"{GPU}@h100") == {"2024-10-04": 96, "2024-10-05": 96}
    assert len(days_since(7 * DAY, NOON)) == 8 and len(days_since(1000 * DAY, NOON)) == 41


def test_records_stay_below_the_size_of_an_object_however_many_users_there_are():
    meter, stored, size = Meter(), {}, amounts(1, 1, memory=2**34, **{f"{GPU}@h100": 1, "cpu@h100": 1000})
    for number in range(33_000):
        user = f"system:serviceaccount:team-{number % 2000}:user-{number}"
        meter.note(
            Owner(f"root.department.team-{number % 2000}", f"team-{number % 2000}", user), size, 1, NOON, is_seat=False
        )
    meter.settle(NOON + 3600)
    write(meter, stored, NOON + 3600)
    used = hours(stored, NOON + 3600)
    assert len(stored) == 16 and max(len(msgspec.json.encode(each)) for each in stored.values()) < 1_000_000
    assert used[OTHERS] > 0 and sum(used.values()) == pytest.approx(33_000)
