"""LeaderWorkerSet, with a stand-in for its operator and the real StatefulSet controller."""

import pytest

from tests.cluster.objects import job
from tests.cluster.operators import LeaderWorkerSets
from tests.cluster.operators.leader_worker_set import GROUP_INDEX
from tests.cluster.operators.objects import leader_worker_set
from tests.cluster.operators.steps import (
    add_rival,
    apply,
    events_on,
    occupy,
    record_releases,
    set_up,
    uids,
    until_waiting,
)

pytestmark = pytest.mark.slow


@pytest.fixture
async def lws(lab):
    return await LeaderWorkerSets.start(lab)


async def test_each_group_is_a_gang_of_its_own(lab, lws):
    await set_up(lab, 6)
    await occupy(lab, 1)
    await lab.create(leader_worker_set(replicas=2))
    await lab.until(lambda: len(lab.running("train")) == len(lab.gated("train")) == 3 and "cpu" in lab.reason("train"))
    assert len({each.metadata.labels[GROUP_INDEX] for each in lab.running("train")}) == 1
    await lab.finish("holder")
    await lab.until_running("train", 6)


async def test_a_group_that_grows_past_its_queues_max_gets_a_warning_and_never_starts_in_part(lab, lws):
    await set_up(lab, 8, max=4)
    await apply(lab, leader_worker_set())
    before = await lab.until_running("train", 3)
    released = record_releases(lab, "train")
    said = await apply(lab, leader_worker_set(size=5))
    assert "Warning" in said and "max of 4 cpu" in said
    await until_waiting(lab, "train", 5, "exceeds the max of 4 cpu")
    assert released <= uids(before)
    await apply(lab, leader_worker_set(size=4))
    await lab.until_running("train", 4)


async def test_a_group_whose_pods_grow_keeps_its_whole_minimum(lab, lws):
    await set_up(lab, 6)
    await occupy(lab, 1)
    await apply(lab, leader_worker_set())
    before = await lab.until_running("train", 3)
    released = record_releases(lab, "train")
    await apply(lab, leader_worker_set(cpu=2))
    await until_waiting(lab, "train", 3)
    assert released <= uids(before)
    await lab.finish("holder")
    await lab.until_running("train", 3)
    await lab.until_equal(lambda: lab.used("root.team"), 6)


@pytest.mark.parametrize("lost", ["train-0", "train-0-1"], ids=["leader", "worker"])
async def test_a_group_that_is_made_anew_keeps_its_room_from_a_waiting_job(lab, lws, lost):
    await set_up(lab, 3)
    await lab.create(leader_worker_set())
    before = await lab.until_running("train", 3)
    released = record_releases(lab, "other")
    await lab.create(other := job("other", 2, as_gang=True))
    await lab.until(lambda: events_on(lab, other, "Waiting"))
    await lab.delete(lab.pod(lost))
    await lab.until(lambda: len(uids(lab.running("train")) - uids(before)) == 3)
    assert not released


async def test_workers_that_come_once_their_leader_is_ready_have_seats_from_the_start(lab, lws):
    await set_up(lab, 3)
    await occupy(lab, 1)
    await lab.create(leader_worker_set(startupPolicy="LeaderReady"))
    await until_waiting(lab, "train", 1)
    async with lws.paused:
        await lab.finish("holder")
        await lab.until_running("train", 1)
        await add_rival(lab, 1)
    await lab.until_running("train", 3)
    assert lab.gated("rival")


async def test_a_group_that_is_scaled_away_frees_its_room(lab, lws):
    await set_up(lab, 6)
    await apply(lab, leader_worker_set(replicas=2))
    await lab.until_running("train", 6)
    await add_rival(lab, 3)
    await apply(lab, leader_worker_set(replicas=1))
    await lab.until_running("rival", 1)
    assert len(lab.running("train-0")) == 3
