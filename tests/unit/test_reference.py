"""The machinery that skips work changes no decision: a slow reference decides the same as the real loop.

The reference has no agenda of lanes, no wait lists, no kept order and no cache. After every event it asks the policy
about every request, in a fair order that it works out anew for each turn.

The two differ in three known ways, and runs that could show those are compared turn by turn instead of side by side:
- Where several queues or limits compete, the real loop offers a reservation at a lane's next turn. That can be later
  than the first moment at which the policy would give one.
- Which lanes are awake affects a parent queue's share and, rarely, a tie between queues. The reference wakes them all.
- In a long backlog, wait lists blur the order a little, as `incremental/wait_lists.py` describes.
"""

import ast
import random
from collections import defaultdict
from pathlib import Path
from unittest import mock

import pytest

from muster.core import apply, catching_up, loop
from muster.core.gangs.handover import hand_over
from muster.core.incremental import screening
from muster.core.policy.fair_order import FairOrder
from muster.core.policy.planner import Planner
from muster.core.policy.reservations import review
from muster.core.policy.turn import Grant, Preempt, Shrink, Wait, decide_turn
from muster.core.state.gang import Gang
from muster.core.state.journal import note_claims
from muster.core.values.actions import HandOver
from muster.core.values.queues import Limit
from muster.simulator import world
from tests.unit.builders import amounts, node, on, queue, shape, sized, tree
from tests.unit.world import World

RUNS = 20


def assert_every_request_waits(state):
    for lane in state.backlog.lanes.values():
        for ask in lane.asks:
            with mock.patch.object(lane, "backfills_for", 0):  # So that the policy answers now, and not after the rest.
                assert isinstance(decide_turn(state, Planner(state), ask), Wait), f"{ask.gang.key} could go on"


def reference_admit(state):
    """Stands in for `loop._admit`."""
    planner = Planner(state)

    def bring_up_to_date():
        catching_up._step_gangs(state, set())
        for reservation in list(state.backlog.reservations.held.values()):
            if reservation.holder in state.backlog.reservations.held:
                apply.apply_review(state, reservation, review(state, planner, reservation))

    def ask_about_everything():
        """Returns whether any request got room."""
        for lane in state.backlog.lanes.values():
            state.backlog.wake(lane)
        while lane := (order := FairOrder(state, state.backlog.turns)).next_lane():
            state.backlog.reservations.leave_line(lane)
            verdict = decide_turn(state, planner, lane.head)
            apply.apply_verdict(state, planner, order, lane, verdict)
            bring_up_to_date()
            if isinstance(verdict, Grant | Preempt | Shrink):
                return True
        assert_every_request_waits(state)
        return False

    bring_up_to_date()
    while ask_about_everything() or state.agenda.hand_overs.due:
        note_claims(state)
        hand_over(state)
        bring_up_to_date()
    for work in ("lanes", "sizes", "lines", "reservations", "maxima"):
        getattr(state.agenda, work).take()
    return True


class Recorded(World):
    """Writes take no time here, so that both loops see the same events in the same order."""

    def __init__(self, *arguments):
        self.starts = {}
        super().__init__(*arguments)

    publish = world.World.publish

    def decide(self):
        super().decide()
        for action, _ in self.tasks:
            if isinstance(action, HandOver):
                for pod in action.pods:
                    self.starts.setdefault(pod.name, (self.now, action.node))

    def run_until(self, end):
        self.settle()
        while self.next_moment() <= end:
            self.advance(max(self.next_moment(), self.now))
            self.settle()
        self.advance(end)


def play(seed, *, has_queues=True, has_reservations=True):
    """Returns when and where each pod started, the victims, and who held a reservation after each event."""
    choose = random.Random(seed).choice
    leaves = [
        queue(
            path,
            max=choose([None, None, 6, 10]),
            guaranteed=choose([None, 4]),
            apps=choose([0, 0, 0, 3]),
            users=choose([None, None, {"*": Limit(amounts(6))}]),
            fair=choose([False, True]),
            starvation_delay=choose([15, 40]) if has_reservations else 10**6,
            preemption_delay=5,
        )
        for path in (("a.x", "a.y", "b.x") if has_reservations else ("x", "y", "z"))
    ]
    if not has_queues:
        leaves = [queue("b.x", starvation_delay=15)]
    nodes = [node(f"n{index}", choose([2, 4, 6])) for index in range(4)]
    cluster, holders = Recorded(nodes, tree(queue("a", max=choose([None, 12])), queue("b"), *leaves)), []
    for number in range(60):
        name, running = f"j{number:02}", sorted(cluster.running())
        if running and choose([True, False, False]):
            cluster.delete(*(pod.uid for pod in cluster.live(choose(running)[:3])))
        else:
            fields = {
                "queue": choose(leaves).path.removeprefix("root."),
                "user": choose(["ann", "bob"]),
                "priority": choose([0, 0, 0, 5]),
                "limit": choose([None, 30, 100, 300]),
                "shape": choose([shape(1), shape(2), shape(3), shape(1, nodes=on("n0"))][: 3 + has_queues]),
            }
            size = choose([1, 1, 2, 4])
            for index in range(size):
                if size == 1:
                    cluster.add(name, **fields)
                else:
                    cluster.join(name, f"{name}-{index}", spec=sized(size), **fields)
        cluster.run_until(cluster.now + choose([1, 7, 20]))
        holders.append(sorted(cluster.core._state.backlog.reservations.held))
    return cluster.starts, cluster.victims, holders


@pytest.mark.parametrize("left_out", ["has_queues", "has_reservations"])
@pytest.mark.parametrize("seed", range(RUNS))
def test_a_slow_reference_starts_and_preempts_the_same_work_at_the_same_times(seed, left_out, monkeypatch):
    starts, victims, holders = play(seed, **{left_out: False})
    monkeypatch.setattr(loop, "_admit", reference_admit)
    assert play(seed, **{left_out: False}) == (starts, victims, holders) and starts


@pytest.mark.parametrize("seed", range(RUNS))
def test_each_turn_is_as_the_plain_policy_has_it_and_no_request_is_passed_over(seed, monkeypatch):
    real_admit, verdicts = loop._admit, []

    def checked_turn(state, planner, ask):
        order, leaf = FairOrder(state, state.backlog.turns), state.ledger.accounts.leaf(ask.owner)
        first = order.next_lane().head
        assert (first.owner.queue, order.place_in_leaf(leaf, first)) == (leaf.path, order.place_in_leaf(leaf, ask))
        verdicts.append(decide_turn(state, planner, ask))
        assert outline(verdicts[-1]) == outline(decide_turn(state, Planner(state), ask))
        return verdicts[-1]

    def checked_admit(state):
        is_done = real_admit(state)
        assert_every_request_waits(state)
        return is_done

    monkeypatch.setattr(screening, "LONG_BACKLOG", seed % 2 * screening.LONG_BACKLOG)
    monkeypatch.setattr(loop, "decide_turn", checked_turn)
    monkeypatch.setattr(loop, "_admit", checked_admit)
    play(seed)
    assert {Grant, Wait} <= set(map(type, verdicts))


def outline(verdict):
    """What a verdict decides, without the objects that it was worked out from."""
    match verdict:
        case Grant(_, where, passes):
            return where, passes
        case Preempt(_, _, found):
            return [victim.claims for victim in found.victims], found.where
        case Wait(shown):
            return type(shown.reason), shown.reason.is_hopeless(), shown.needs, shown.until
    return verdict


def test_each_field_of_a_gang_is_assigned_in_one_module():
    modules = defaultdict(set)
    for file in Path(loop.__file__).parent.rglob("*.py"):
        for found in ast.walk(ast.parse(file.read_text())):
            if isinstance(found, ast.Attribute) and isinstance(found.ctx, ast.Store):
                field = ast.unparse(found).rpartition("gang.")[2]
                if field.partition(".")[0] in Gang.__slots__ and field != ast.unparse(found):
                    modules[field].add(file.name)
    assert "clock.run" in modules and all(len(each) == 1 for each in modules.values()), modules
