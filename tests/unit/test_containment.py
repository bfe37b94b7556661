"""One tenant's error, size or text costs the others nothing."""

import asyncio
import json
import threading
from dataclasses import replace
from functools import partial
from itertools import count

import msgspec
import pytest

from muster.core.incremental import caching, paused_search
from muster.core.policy import planner
from muster.core.quota.placement import Placer, Submission, Unplaced
from muster.core.state import time_budget
from muster.core.values.actions import HandOver
from muster.core.values.causes import Code
from muster.core.values.constraints import PodTerm
from muster.core.values.model import DisruptionBudget, Key
from muster.core.values.reasons import cause_of
from muster.core.values.records import PromiseRecord
from muster.core.values.resources import FrozenMap
from muster.dialects import spark_conf
from muster.dialects.marks import Invalid
from muster.dialects.queue_file.parse import parse_queues
from muster.dialects.templates import Defaults
from muster.kube import objects as k8s
from muster.kube import side_thread
from muster.kube.client import ApiError, path
from muster.reconciler import records
from tests.cluster import objects
from tests.unit.builders import queue, shape, tree
from tests.unit.test_commands import muster
from tests.unit.test_fuzz import a_snapshot
from tests.unit.world import World


class Containing(World):
    def failed(self, gang, error):
        pass


def test_a_gang_that_cannot_be_planned_is_set_aside_and_tried_again_when_it_changes(monkeypatch):
    def plan(ledger, demand, real=planner.plan):
        return 1 / 0 if any("odd" in want.labels for want in demand.wants) else real(ledger, demand)

    monkeypatch.setattr(planner, "plan", plan)
    world = Containing([8])
    world.add_gang("odd", 2, labels={"odd": ""})
    world.add_gang("fine", 3)
    for _ in range(2):
        assert world.run(100).counts("odd", "fine") == (0, 3) and world.core.set_aside() == 1
        assert cause_of(world.reason("odd")).code == Code.SET_ASIDE and "ZeroDivisionError" in world.said("SetAside")[0]
        assert world.core.next_timer() > world.now
        world.restart()
    for name in world.gated("odd"):
        world.edit(name, labels=FrozenMap())
    assert world.run().counts("odd") == (2,) and not world.core.set_aside()


def test_a_gang_that_was_set_aside_is_tried_again_by_itself_and_its_owner_is_told_once(monkeypatch):
    world = Containing([8])
    with monkeypatch.context() as broken:
        broken.setattr(planner, "plan", None)
        world.add_gang("g", 2)
        assert not world.run(600).running() and len(world.said("SetAside")) == 1
    assert world.run(60).counts("g") == (2,) and not world.core.set_aside()


def test_a_budget_that_is_deleted_during_a_search_for_victims_is_no_error():
    world = World([4] * 20, tree(queue("big", guaranteed=80, preemption_delay=1), queue("low")))
    world.set_budget(Key("ns", "all"), DisruptionBudget((), 1000))
    world.add_many("low", 40, cpu=2, queue="low")
    world.run().stopwatch = partial(next, count(0, 0.002))
    world.add_gang("big", 20, cpu=4, queue="big")
    world.advance(world.now + 2)
    for _ in range(12):  # By then the search has counted the first victims against the budget.
        world.advance(world.now + time_budget.SLICE + 0.005)
        world.tick() or world.decide()
    assert not world.victims
    world.set_budget(Key("ns", "all"), None)
    assert world.run(30).counts("big") == (20,)


def test_a_small_pod_starts_while_a_large_search_for_victims_goes_on(monkeypatch):
    world = World([4] * 20 + [1], tree(queue("big", guaranteed=80, preemption_delay=1), queue("low"), queue("small")))
    world.add_many("low", 40, cpu=2, queue="low")
    world.run().stopwatch = partial(next, count(0, 0.002))
    world.add_gang("big", 20, cpu=4, queue="big")
    world.advance(world.now + 2)
    while not any(lane.search for lane in world.core._state.backlog.lanes.values()):
        assert world.tick()
    world.add("small", queue="small")
    while not world.running("small"):
        world.advance(
            world.now + time_budget.SLICE + 0.005
        )  # By then the search is due again, and it is first in order.
        world.tick() or world.decide()
    assert not world.victims and any(lane.search for lane in world.core._state.backlog.lanes.values())
    monkeypatch.setattr(paused_search, "finish", None)  # It never falls back on one long piece of work.
    assert world.run(5).counts("big", "low") == (20, 0)


@pytest.mark.parametrize("heavy", [1, 3])
def test_work_that_is_long_at_every_try_leaves_turns_for_the_rest_of_its_tenant(monkeypatch, heavy):
    def slow_plan(ledger, demand, *rest):
        spent.append(0.5 * (len(demand.wants) > 1))
        return plan(ledger, demand, *rest)

    spent, world, plan = [], World([4, 60], tree(queue("q"), queue("other"))), planner.plan
    monkeypatch.setattr(planner, "plan", slow_plan)
    monkeypatch.setattr(caching, "plain_shape", lambda *_: None)
    world.stopwatch = partial(sum, spent)
    apart = replace(shape(30), anti_affinity=(PodTerm("kubernetes.io/hostname", (), ("ns",)),))
    for number in range(heavy):
        world.add_gang(f"long{number}", 4 + number, shape=apart)
    world.add("own")
    for _ in range(40):  # Each of these wakes the gangs, which mind their neighbours.
        world.add_many("other", 1, queue="other")
        world.advance(world.now + 0.2)
        while world.tick():
            pass
    assert world.running("own") and world.counts("other") == (40,)
    assert {cause_of(world.reason(f"long{number}")).code for number in range(heavy)} == {Code.NEVER_FITS}


def test_two_tenants_whose_work_is_long_do_not_share_all_the_time_between_them(monkeypatch):
    def slow_plan(ledger, demand, *rest):
        spent.append(0.5 * (len(demand.wants) > 1))
        return plan(ledger, demand, *rest)

    spent, world, plan = [], World([60], tree(queue("a"), queue("b"), queue("q"))), planner.plan
    world.add("first")
    monkeypatch.setattr(planner, "plan", slow_plan)
    monkeypatch.setattr(caching, "plain_shape", lambda *_: None)
    world.run().stopwatch = partial(sum, spent)
    apart = replace(shape(30), anti_affinity=(PodTerm("kubernetes.io/hostname", (), ("ns",)),))
    for name in "ab":
        world.add_gang(name, 4, shape=apart, queue=name)
    for number in range(20):
        before = sum(spent)
        if number == 12:
            world.add("small")
        world.edit("first", labels=FrozenMap(step=str(number)))
        world.deliver()
        world.advance(world.now + sum(spent) - before + time_budget.SLICE)
    assert [action for action, _ in world.tasks if isinstance(action, HandOver)]


def test_made_up_resources_do_not_swell_a_parents_record():
    world = World([4])
    for number in range(5):
        world.add(
            f"p{number}", shape=replace(shape(0.1), beyond_nodes=FrozenMap({f"a/{number}-{n}": 1 for n in range(60)}))
        )
    used = world.run().queue_records["root"].used
    assert len(used) == 66 and used["cpu"] == 500


def test_the_record_of_the_largest_preemption_fits_in_etcd_and_keeps_its_nodes():
    world = World([2])
    world.add_gang("g", 2)
    nodes = tuple(f"ip-10-0-{n % 250}-{n % 5000 // 250}.eu-central-1.compute.internal" for n in range(20_000))
    victims = tuple(f"{n:036}" for n in range(150_000))
    record = replace(world.run().record("g"), promises=(PromiseRecord("", nodes, victims, victims, 2000),))
    stored = msgspec.json.encode(records.gang_object(Key("ns", "g"), record))
    (promise,) = records.gang_record(json.loads(stored))[1].promises
    assert len(stored) < 600_000 and promise.nodes == nodes and promise.whole == victims[:5000]


@pytest.mark.parametrize("name", ["..", ".", "a/../b", "%2e%2e"])
def test_no_name_leads_to_another_path(name):
    for parts in (("ns", name), (name, "p")):
        with pytest.raises(ApiError, match="is not the name of an object"):
            path("pods", *parts)


def test_a_name_adds_no_query():
    assert path("pods", "ns", "a?dryRun=All#") == "/api/v1/namespaces/ns/pods/a%3FdryRun%3DAll%23"


def filtered(pattern, **settings):
    rule = {"name": "fixed", "value": "q", "filter": {"users": [pattern]}}
    return parse_queues(objects.queue_file(objects.queue("q"), placementrules=[rule]), **settings)


def test_filters_have_re2s_syntax_and_take_linear_time():
    assert Placer(filtered("^[[:alpha:]]+$").tree).place(Submission("ann")).queue == "root.q"
    with pytest.raises(Unplaced):
        Placer(filtered("^([a-z0-9]+[-.:]?)+@corp$").tree).place(Submission("system:serviceaccount:" + "a" * 200))


def aliased(first, rest):
    return (
        f"partitions: [{{queues: [{{name: first, {first}}}"
        + "".join(f", {{name: q{n}, {rest}}}" for n in range(200))
        + "]}]"
    )


def test_an_acl_that_many_queues_share_is_kept_once():
    users = ",".join(f"u{n}" for n in range(5000))
    queues = parse_queues(aliased(f"submitacl: &all '{users}'", "submitacl: *all, adminacl: boss")).tree.queues
    assert len({id(spec.acl.users) for path, spec in queues.items() if path != "root"}) == 1
    assert [queues["root.q7"].acl.grants(user, ()) for user in ("u4999", "boss", "eve")] == [True, True, False]


def test_other_text_that_aliases_multiply_is_refused_with_the_limit():
    text = aliased(f"parent: &long {'x' * 400_000}", "parent: *long")
    assert "the limit of 64 MiB" in parse_queues(text).errors[0].message


def test_a_spark_conf_cannot_multiply_itself():
    def labels(keys):
        conf = f"a={'${a}' * 50}\n" + "".join(f"spark.kubernetes.executor.label.k{n}=${{a}}\n" for n in range(keys))
        return spark_conf.executor_group(k8s.Metadata(), conf, None, Defaults("ns")).labels

    assert len(labels(2)["k1"]) <= 1000
    with pytest.raises(Invalid, match="the limit is 256"):
        labels(5000)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda text: text.replace('"cpu": 4000', '"cpu": "4"'), "Expected `int | float`, got `str` - at `$.nodes[0]"),
        (lambda text: text.replace('"time"', '"deep": ' + "[" * 5000 + "]" * 5000 + ', "time"'), "nested too deeply"),
        (lambda text: text.replace('"cpu"', '"\\u001b[2J"'), "\\x1b[2J"),
    ],
    ids=["a wrong type", "deep", "a control sequence"],
)
def test_an_odd_snapshot_gets_words_and_no_traceback(tmp_path, spoil, words):
    (tmp_path / "snapshot").write_text(spoil(json.dumps(a_snapshot())))
    output = muster("simulate", "-", tmp_path / "snapshot", stdin=objects.queue_file(objects.queue("q"))).output
    assert words in output and "\x1b" not in output


async def test_the_side_thread_works_while_the_main_loop_does_not_and_says_when_that_is_stuck(monkeypatch):
    monkeypatch.setattr(side_thread, "STUCK_AFTER", 0.2)
    has_noticed = threading.Event()

    async def look():
        while not side.main_is_stuck():
            await asyncio.sleep(0.01)
        has_noticed.set()

    with side_thread.SideThread() as side:
        looking = asyncio.ensure_future(side.run(look()))
        await asyncio.sleep(0)
        assert has_noticed.wait(20)
        await looking
        assert not side.main_is_stuck()
