"""The availability profile behind expected starts, against a model that counts every second."""

import random

import pytest

from muster.core.policy.profile import Profile
from muster.core.values.timing import NEVER

HORIZON = 1000  # All work below has ended long before this.


def first_gap_in(free, earliest, length, amount):
    starts = range(earliest, HORIZON - length)
    return next((start for start in starts if min(free[start : start + length]) >= amount), NEVER)


@pytest.mark.parametrize("seed", range(40))
def test_each_gap_is_the_first_that_counting_every_second_finds(seed):
    rng = random.Random(seed)
    at_first = rng.randint(-2, 3)  # A lowered max can leave less than nothing.
    profile, free = Profile(0, at_first), [at_first] * HORIZON
    for at in sorted(rng.randrange(30) for _ in range(8)):
        profile.release(at, 1)
        free[at:] = [each + 1 for each in free[at:]]
    for _ in range(40):
        earliest, length, amount = rng.choice([0, 0, rng.randrange(60)]), rng.randint(1, 20), rng.randint(1, 16) / 2
        start = profile.first_gap(earliest, length, amount)
        assert start == first_gap_in(free, earliest, length, amount)
        if start < NEVER:
            end = start + length
            profile.take(start, end, amount)
            free[start:end] = [each - amount for each in free[start:end]]
        moment = rng.randrange(60)
        assert profile.free_at(moment) == free[moment]


def test_work_that_never_ends_never_gives_its_room_back():
    profile = Profile(0, 1)
    profile.release(10, 1)
    profile.take(5, NEVER, 1)
    assert profile.first_gap(0, 5, 1) == 0
    assert profile.first_gap(0, 6, 1) == 10
    assert profile.first_gap(0, 1, 2) == NEVER
