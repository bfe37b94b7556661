"""Work that could start does, room is charged for as long as it is held, and a core at rest does nothing."""

import gc
import sys
import weakref
from dataclasses import replace

import pytest

from muster.core.gangs.prediction import STAGE_PATIENCE
from muster.core.preempt import search as searching
from muster.core.room.ledger import Ledger
from muster.core.state.phases import NEXT_PHASE, Step
from muster.core.values.causes import Code
from muster.core.values.constraints import PodTerm, Requirement
from muster.core.values.model import OnTimeout, Outcome, Phase
from muster.core.values.queues import Limit
from muster.core.values.reasons import OTHER_GATE, Waiting
from muster.core.values.resources import FrozenMap
from tests.unit.builders import CORDON, amounts, node, on, queue, shape, sized, tree
from tests.unit.world import World

OWNER = queue("owner", guaranteed=4, preemption_delay=1)
NO_VOLUME = Waiting("waiting for PersistentVolumeClaim data", Code.NO_VOLUME)
YEAR = 365 * 86400


def test_room_that_is_kept_for_a_gang_serves_an_older_one_that_is_like_it():
    world = World([4], tree(OWNER, queue("q", starvation_delay=10)))
    world.add_job("older", 2, cpu=2)
    world.run().play_job("older")
    world.run().add_job("younger", 2, cpu=2)
    world.run(20).add("claim", 4, queue="owner")
    assert world.run(5).running() == ["claim"] and world.jobs["older"].held
    world.finish("claim")
    assert not world.run().jobs["older"].held
    world.delete_job("older")
    assert not world.run().jobs["younger"].held


def test_a_restart_keeps_the_room_that_was_kept():
    world = World([4], tree(queue("a", starvation_delay=10), queue("b")))
    world.add("first", 3, queue="a")
    world.run().add("large", 4, queue="a")
    world.run(20).add("small", queue="b")
    assert world.run().restart().run(5).running() == ["first"]
    world.finish("first")
    assert world.run().running() == ["large"]


@pytest.mark.parametrize("shield", [{"shielded": True}, {"guaranteed": 4}], ids=["shielded", "at its guarantee"])
def test_queues_with_no_lawful_victim_search_once_and_then_rest(shield, monkeypatch):
    owners = [queue(f"o{n}", guaranteed=1, preemption_delay=1, starvation_delay=5) for n in range(5)]
    world, searches = World([4], tree(queue("q", **shield), *owners)), []
    search = searching.VictimSearch
    monkeypatch.setattr(searching, "VictimSearch", lambda *given: searches.append(1) or search(*given))
    world.add_many("firm", 4)
    world.run()
    for number in range(5):
        world.add(f"claim-{number}", queue=f"o{number}")
    decisions, searched = world.run(10).decisions, len(searches)
    # The reservation is planned again each time that the running work has outrun its estimate, which then doubles.
    assert world.run(30 * 86400).decisions - decisions < 50 and len(searches) == searched


def test_a_queue_that_stays_over_its_max_with_no_lawful_victim_rests():
    world = World([4], tree(queue("q")))
    world.add_many("p", 4)
    world.run().set_tree(tree(queue("q", max=2, shielded=True, quota_preemption_delay=5), quota_preemption=True))
    assert world.run(10).counts("p") == (4,) and world.core.next_timer() is None


@pytest.mark.parametrize("count", [1, 30])
@pytest.mark.parametrize("restarts", [False, True])
def test_pods_that_no_new_node_will_match_give_their_quota_back(count, restarts):
    world = World([4], tree(queue("q", max=1)), autoscaling=True)
    world.add_many("nowhere", count, shape=shape(nodes=on("none")))
    world.run(1).add("p")
    assert len(world.run(500).placeholders) == 1 and not world.running()
    if restarts:
        world.restart()
    assert world.run(400).running() == ["p"] and "no node was added" in world.said("GangTimedOut")[0]


def test_work_that_waited_for_a_node_in_vain_starts_as_soon_as_it_fits():
    world = World([2], autoscaling=True)
    world.add("first", 2)
    world.run().add_gang("g", 2, spec=sized(2, timeout=100))
    assert not world.run(110).placeholders
    world.finish("first")
    assert world.run().counts("g") == (2,)


@pytest.mark.parametrize("restarts", [False, True])
def test_members_on_a_node_that_is_deleted_stay_charged_in_case_it_comes_back(restarts):
    world = World([4, 8], tree(queue("q", max=4)))
    world.add_gang("g", 2, cpu=2)
    world.run().add_gang("next", 2, cpu=2)
    world.run().set_node("n0", None)
    (world.run().restart() if restarts else world).run(30).set_node("n0", node("n0"))
    assert world.run(3600).counts("g", "next") == (2, 0) and not world.victims
    assert (world.record("g").phase, world.record("g").repair_deadline) == (Phase.RUNNING, None)
    world.assert_ledger_matches()


def test_a_stranded_members_charge_goes_to_its_replacement_and_not_to_the_line():
    world = World([2, 2, 4], tree(queue("q", max=4)))
    world.add_gang("g", 2, cpu=2)
    world.run().add("next", 2, priority=9)
    world.run().set_node("n0", None)
    world.run(40).delete(next(pod.uid for pod in world.live() if pod.node == "n0"), disrupted=True)
    world.run(10).add_gang("g", 2, pods=1, cpu=2)
    assert world.run().counts("g") == (2,) and world.gated() == ["next"]


def test_a_gang_member_that_is_relabelled_gets_past_another_pods_anti_affinity():
    world, noisy = World([4]), PodTerm("host", (Requirement("noisy", "Exists"),), ("ns",))
    world.add_outsider("shy", 1, "n0", shape=shape(anti_affinity=(noisy,)))
    world.run().add_gang("g", 2, labels={"noisy": "yes"})
    for name in world.run(60).gated():
        world.edit(name, labels=FrozenMap())
    assert world.run().counts("g") == (2,)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("limit", [{"max": 1}, {"users": {"ann": Limit(amounts(1))}}, {"apps": 1}], ids=str)
@pytest.mark.parametrize("leaf", ["old", "old.made"])
def test_a_removed_queue_keeps_its_limits_for_pods_that_wait_for_a_volume(leaf, limit, restarts):
    world = World([8], tree(queue("old", **limit), queue("q")))
    world.add_many("p", 4, queue=leaf, member={"hold": NO_VOLUME})
    world.run().set_tree(tree(queue("q")))
    for name in (world.run().restart() if restarts else world).run().gated():
        world.set_hold(name, None)
    assert world.run().counts("p") == (1,)
    world.assert_clean()


def test_a_gang_waits_whole_for_a_member_that_has_another_gate():
    world = World([4])
    world.add_gang("g", 2, pods=1)
    world.join("g", "g-gated", spec=sized(2), other_gates=True)
    assert not world.run(3600).running() and not world.placeholders and world.reason("g") == OTHER_GATE
    world.edit("g-gated", other_gates=False)
    assert world.run().counts("g") == (2,)


def test_a_member_on_hold_does_not_stop_a_gang_that_has_enough_others():
    world = World([4])
    world.join("g", "g-held", spec=sized(2), hold=NO_VOLUME)
    world.add_gang("g", 2)
    assert world.run().counts("g") == (2,) and world.gated() == ["g-held"]


@pytest.mark.parametrize("hold", [{"other_gates": True}, {"hold": NO_VOLUME}], ids=str)
def test_a_job_whose_second_pod_is_held_up_does_not_stay_half_running(hold):
    world = World([4])
    world.add_job("j", 2, timeout=100)
    world.run().join("j", "j-first", controller="j")
    world.run(STAGE_PATIENCE + 1).join("j", "j-held", controller="j", **hold)
    assert world.run(99).running() == ["j-first"] and not world.run(2).running()


def preempting_with_a_years_grace():
    world = World([4, 4], tree(OWNER, queue("q")), grace=YEAR)
    world.add_many("victim", 2, cpu=4)
    world.run().add_gang("claim", 2, cpu=2, queue="owner")
    assert world.run(60).record("claim").phase is Phase.PREEMPTING
    return world


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("room", ["another pod ends", "a node is added"])
def test_a_preemptor_takes_the_room_that_comes_free_first(room, restarts):
    world = preempting_with_a_years_grace()
    (world.restart() if restarts else world).add("rival", 4, priority=-1)
    world.run().finish(*world.running()) if room == "another pod ends" else world.run().set_node("n2", node("n2"))
    assert world.run().counts("claim") == (2,) and len(world.victims) == 1


def test_a_preemptor_plans_again_when_the_node_that_was_promised_is_cordoned():
    world = preempting_with_a_years_grace()
    promised = world.nodes[world.pods[world.victims[0]].node]
    world.set_node(promised.name, replace(promised, taints=CORDON))
    assert len(world.run(5).victims) == 2


@pytest.fixture
def puts(monkeypatch):
    """Every change to the ledger, tried or real: a measure of work that does not depend on the machine."""
    made, put = [], Ledger.put
    monkeypatch.setattr(Ledger, "put", lambda *given: made.append(1) or put(*given))
    return made


def settled(size, **settings):
    world = World([size], **settings)
    world.check_quota = world.check_starts = False
    return world


def test_halving_a_max_costs_what_it_evicts(puts):
    def cost(size):
        world = settled(size, tree=tree(queue("q")))
        world.add_many("p", size)
        world.run().set_tree(tree(queue("q", max=size // 2, quota_preemption_delay=5), quota_preemption=True))
        puts.clear()
        assert world.run(10).counts("p") == (size // 2,)
        return len(puts)

    assert cost(80) <= 4 * cost(20)


@pytest.mark.parametrize("state", ["running", "queued", "incomplete"])
def test_one_members_event_costs_the_same_in_a_gang_of_any_size(state):
    def calls(size):
        world = settled(size if state == "running" else 1)
        world.add_gang("g", size + (state == "incomplete"), pods=size)
        name = world.run().live()[3].uid
        world.edit(name, labels=FrozenMap(step="2"))
        if state == "running":
            world.finish(world.live()[4].uid, outcome=Outcome.FAILED)
        return count_calls(world.deliver)

    assert calls(60) == calls(6)


def test_a_victim_on_every_node_costs_its_members_plus_the_nodes():
    def calls(size):
        world = World([2] * size, tree(queue("owed", guaranteed=2, preemption_delay=5), queue("q", guaranteed=1)))
        world.check_quota = world.check_starts = False
        for number in range(size):
            world.add(f"fixed{number}", priority=9, shape=shape(1.5))
        world.run().add_gang("wide", size, cpu=0.5)
        world.run().add("claim", 0.5, queue="owed")
        world.run(4)
        count = count_calls(lambda: world.run(2))
        assert len(world.victims) == size
        return count

    assert calls(80) <= 4 * calls(20)


def count_calls(work):
    made = []
    sys.setprofile(lambda frame, event, _: made.append(1) if "/core/" in frame.f_code.co_filename else None)
    try:
        work()
    finally:
        sys.setprofile(None)
    return len(made)


def test_finished_gangs_and_dead_queues_leave_nothing_in_memory():
    world = World([2])
    for number in range(5):
        world.add_gang(f"g{number}", 2, queue=f"made{number}")
    counter = weakref.ref(world.run().core._state.ledger.accounts.queues["root.made0"].applications)
    while running := world.run().running():
        world.finish(*running)
    assert world.run(10).core.next_timer() is None
    world.assert_clean()
    gc.collect()
    assert counter() is None


def test_every_phase_can_be_reached_and_left_and_every_step_is_used():
    assert {phase for phase, _ in NEXT_PHASE} == set(NEXT_PHASE.values()) == set(Phase)
    assert {step for _, step in NEXT_PHASE} == set(Step)
    assert all(NEXT_PHASE[phase, Step.ENDED] is Phase.FINISHED for phase in set(Phase) - {Phase.FINISHED})


def test_a_soft_gang_that_can_never_fit_times_out_behind_a_like_one():
    world, soft = World([4]), sized(2, timeout=100, on_timeout=OnTimeout.DISBAND)
    world.add_gang("first", 2, spec=soft, cpu=3)
    world.run(50).add_gang("second", 2, spec=soft, cpu=3)
    assert world.run(101).record("second").phase is Phase.RUNNING
