"""`muster import kueue`: the file that it prints admits what Kueue would."""

import json
import random
from itertools import product

import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

from muster.cli.main import app
from muster.core.quota.placement import Placer, Submission, Unplaced
from muster.core.values.constraints import Taint
from muster.dialects.imports.kueue.tree import import_queues
from muster.dialects.queue_file.parse import parse_queues
from tests.unit.builders import GPU, node, shape
from tests.unit.world import World

RECLAIM = {"reclaimWithinCohort": "Any"}


def kueue(kind, name, namespace=None, **spec):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": metadata, "spec": spec}


def group(*resources, **flavors):
    """A flavor has one quota for all the resources: a nominal one, or (nominal, borrowing, lending)."""

    def quota(name, amounts):
        keys = "nominalQuota", "borrowingLimit", "lendingLimit"
        return {"name": name, **dict(zip(keys, amounts if isinstance(amounts, tuple) else (amounts,), strict=False))}

    listed = [{"name": name, "resources": [quota(r, each) for r in resources]} for name, each in flavors.items()]
    return {"coveredResources": resources, "flavors": listed}


def cpus(*amounts):
    return group("cpu", any=amounts)


def cluster_queue(name, *groups, **spec):
    return kueue("ClusterQueue", name, **{"resourceGroups": groups, "namespaceSelector": {}} | spec)


def local(name, target, namespace="ns", **spec):
    return kueue("LocalQueue", name, namespace, clusterQueue=target, **spec)


def team(name, *groups, **spec):
    return [cluster_queue(name, *groups, **spec), local(name, name)]


def flavor(name, **labels):
    return kueue("ResourceFlavor", name, nodeLabels=labels)


def tolerant(name, keys, **labels):
    tolerations = [{"key": key, "operator": "Exists"} for key in keys]
    return kueue("ResourceFlavor", name, nodeLabels=labels, tolerations=tolerations)


def tainted(name, **labels):
    return kueue("ResourceFlavor", name, nodeLabels=labels, nodeTaints=[{"key": name, "effect": "NoSchedule"}])


def text_of(*objects):
    flat = [each for entry in objects for each in (entry if isinstance(entry, list) else [entry])]
    return "\n---\n".join(map(json.dumps, flat))


def tree_of(*objects):
    result = import_queues(text_of(*objects))
    assert result.text, result.findings
    return parse_queues(result.text).tree


def placed(tree, queue, namespace="ns"):
    try:
        return Placer(tree).place(Submission("ann", queue=queue, tags={"namespace": namespace})).queue
    except Unplaced:
        return None


def submit(world, queue, count, gpus=0, **fields):
    world.add_many(queue, count, queue=placed(world.tree, queue).removeprefix("root."), shape=shape(1, gpus), **fields)
    return world.run(2)


def hosts(world, queue):
    return "".join(sorted(pod.node[0] for pod in world.live(f"{queue}-") if pod.node))


@pytest.mark.parametrize(
    ("objects", "admitted"),
    [
        pytest.param([team("a", cpus(3)), team("b", cpus(5))], 3, id="no cohort, no borrowing"),
        pytest.param([team("a", cpus(3), cohortName="c"), team("b", cpus(5), cohort="c")], 8, id="the cohort's sum"),
        pytest.param([team("a", cpus(3, 1), cohort="c"), team("b", cpus(5), cohort="c")], 4, id="borrowingLimit"),
        pytest.param([team("a", cpus(3), cohort="c"), team("b", cpus(5, None, 2), cohort="c")], 5, id="lendingLimit"),
        pytest.param([team("a", cpus(3, None, 0), cohort="c"), team("b", cpus(5), cohort="c")], 8, id="its own unlent"),
        pytest.param([team("a", cpus(1), cohort="c"), kueue("Cohort", "c", resourceGroups=[cpus(6)])], 7, id="a pool"),
        pytest.param(
            [
                team("a", cpus(1), cohort="low"),
                kueue("Cohort", "low", parentName="top", resourceGroups=[cpus(0, 2)]),
                team("b", cpus(9), cohort="top"),
            ],
            3,
            id="a cohort's borrowingLimit",
        ),
        pytest.param([team("a", cpus(0))], 0, id="only zeros"),
        pytest.param([team("a")], 0, id="no quota at all"),
        pytest.param([team("a", group(GPU, any=1), cohort="c"), team("b", cpus(5), cohort="c")], 0, id="not covered"),
        pytest.param([team("a", cpus(9), group("pods", slots=2))], 2, id="pods"),
        pytest.param(
            [team("a", cpus(4), cohort="c"), team("b", group("cpu", "pods", any=1), cohort="c")], 5, id="others' pods"
        ),
        pytest.param([team("a", cpus("9E"), cohort="c"), team("b", cpus("9E"), cohort="c")], 12, id="endless"),
    ],
)
def test_a_queue_admits_as_much_as_in_kueue(objects, admitted):
    assert submit(World([32], tree_of(*objects)), "a", 12).counts("a") == (admitted,)


def test_borrowers_together_stay_within_the_cohort():
    world = World([32], tree_of(*(team(name, cpus(2), cohort="c") for name in ("a", "b", "idle"))))
    assert submit(submit(world, "a", 5), "b", 5).counts("a", "b") == (5, 1)


def fleet(*objects):
    nodes = [node("h", 16, 8, model="h"), node("a", 16, 8, model="a"), node("x", 16, 8)]
    return World(nodes, tree_of(flavor("h100", model="h"), flavor("a100", model="a"), flavor("any"), *objects))


@pytest.mark.parametrize(
    ("groups", "where"),
    [
        pytest.param([group("cpu", GPU, h100=1, a100=2)], "aah", id="each flavor"),
        pytest.param([group("cpu", GPU, a100=2)], "aa", id="an omitted flavor cannot be borrowed"),
        pytest.param([cpus(9), group(GPU, h100=1, a100=2)], "aah", id="CPUs on any node"),
        pytest.param([cpus(2), group(GPU, h100=1, a100=2)], "ah", id="CPUs run out first"),
    ],
)
def test_flavors_have_their_own_quota(groups, where):
    lender = team("b", group(GPU, h100=(4, None, 0)), cohort="c")
    assert hosts(submit(fleet(team("a", *groups, cohort="c"), lender), "a", 6, gpus=1), "a") == where


def test_nodes_without_a_flavor_are_no_way_round():
    tree = tree_of(flavor("spot", pool="spot"), team("a", group("cpu", spot=6)))
    assert hosts(submit(World([node("s", 2, pool="spot"), node("x", 16)], tree), "a", 6), "a") == "ss"


def test_a_narrow_flavor_takes_no_nodes_from_the_queues_of_a_wide_one():
    flavors = flavor("eu", zone="eu"), flavor("fast", zone="eu", disk="ssd")
    tree = tree_of(*flavors, team("a", group("cpu", eu=3)), team("b", group("cpu", fast=3)))
    world = World([node("f", 8, zone="eu", disk="ssd"), node("x", 8)], tree)
    assert [hosts(submit(world, name, 5), name) for name in "ab"] == ["fff", "fff"]


def test_two_groups_of_flavors_meet_on_a_node():
    queue = team("a", group("cpu", spot=9), group(GPU, h100=2))
    tree = tree_of(flavor("spot", pool="spot"), flavor("h100", model="h"), queue)
    world = World([node("s", 8, 8, pool="spot"), node("h", 8, 8, pool="spot", model="h")], tree)
    assert hosts(submit(world, "a", 4, gpus=1), "a") == "hh"


def test_a_flavor_gives_its_tolerations():
    spot = kueue("ResourceFlavor", "spot", tolerations=[{"key": "spot", "operator": "Exists"}])
    tree = tree_of(spot, team("a", group("cpu", spot=2)))
    assert hosts(submit(World([node("s", taints=(Taint("spot", "", "NoSchedule"),))], tree), "a", 3), "a") == "ss"


def machine(name, taints="", gpus=0, **labels):
    return node(name, 4, gpus, taints=tuple(Taint(key, "", "NoSchedule") for key in taints), **labels)


def test_a_flavor_without_quota_gives_nobody_its_tolerations():
    tree = tree_of(tolerant("ok", "o"), tolerant("no", "n"), team("a", group("cpu", ok=6, no=0)))
    assert hosts(submit(World([machine("n", "n"), machine("o", "o")], tree), "a", 6), "a") == "oooo"


@pytest.mark.parametrize(
    "objects",
    [
        [tolerant("s", "s"), tolerant("r", "r"), team("a", group("cpu", s=1, r=0)), team("b", group("cpu", r=1))],
        [tolerant("s", "s"), flavor("any"), team("a", group("cpu", any=1, s=1))],
        [tolerant("s", "s", p="1"), flavor("r", p="1"), team("a", group(GPU, s=1)), team("b", group(GPU, r=1))],
        [tainted("s"), team("a", group("cpu", s=1))],
        [tainted("s"), flavor("any"), team("a", group(GPU, any=1, s=1))],
    ],
)
def test_flavors_that_no_label_tells_apart_are_refused_with_the_label_to_add(objects):
    result = import_queues(text_of(*objects))
    assert result.text is None and "add `flavor: s` to its nodeLabels" in str(result.findings)
    objects[0]["spec"]["nodeLabels"]["flavor"] = "s"
    assert all("`flavor: s`" not in each.message for each in import_queues(text_of(*objects)).findings)


def test_a_missing_flavor_is_refused_if_it_has_a_rival():
    result = import_queues(text_of(flavor("a100", model="a"), team("a", group(GPU, h100=1, a100=0))))
    assert result.text is None and "kubectl get resourceflavors" in str(result.findings)


@pytest.mark.parametrize(("quota", "where"), [({}, "xxxx"), ({"spot": 0}, "xxxx"), ({"spot": 1}, "sxxxx")])
def test_quota_on_any_node_brings_no_other_flavors_tolerations(quota, where):
    queues = team("a", group("cpu", any=9, **quota)), team("b", group("cpu", spot=9))
    tree = tree_of(flavor("any"), tolerant("spot", "s", pool="spot"), *queues)
    assert hosts(submit(World([machine("s", "s", pool="spot"), machine("x")], tree), "a", 8), "a") == where


def test_quota_in_a_narrow_flavor_brings_no_wider_flavors_tolerations():
    queues = team("a", group("cpu", eu=9)), team("b", group("cpu", spot=9))
    tree = tree_of(tolerant("spot", "s"), flavor("eu", zone="eu"), *queues)
    assert hosts(submit(World([machine("s", "s", zone="eu"), machine("e", zone="eu")], tree), "a", 8), "a") == "eeee"


@pytest.mark.parametrize("labels", [{}, {"pool": "gpu"}])
def test_the_tolerations_of_a_flavor_for_devices_go_to_work_with_devices(labels):
    queues = team("a", cpus(9), group(GPU, gpu=2)), team("b", cpus(9))
    tree = tree_of(flavor("any"), tolerant("gpu", "g", **labels), *queues)
    world = World([machine("g", "g", 4, pool="gpu"), machine("x")], tree)
    assert (hosts(submit(world, "b", 6), "b"), hosts(submit(world, "a", 3, gpus=1), "a")) == ("xxxx", "gg")


def test_work_needs_the_labels_of_both_its_resource_groups():
    flavors = flavor("spot", pool="spot"), flavor("own", pool="own"), flavor("h100", model="h")
    tree = tree_of(*flavors, team("a", group("cpu", spot=1, own=0), group(GPU, h100=8)))
    nodes = [machine(pool, gpus=4, pool=pool, model="h") for pool in ("own", "spot", "none")]
    assert hosts(submit(World(nodes, tree), "a", 8, gpus=1), "a") == "s"


@pytest.mark.parametrize("seed", range(150))
def test_no_import_runs_work_on_a_node_that_kueue_would_not(seed):
    chance, kinds = random.Random(seed), "pqr"

    def labels():
        return {key: chance.choice("12") for key in "xy" if chance.random() < 0.5}

    def quotas():
        return {name: chance.choice([0, 50, 50]) for name in chance.sample(kinds, chance.randint(1, 2))}

    specs = {name: (chance.choice(["", "", "s", "t"]), labels()) for name in kinds}
    queues = {name: (quotas(), quotas()) for name in "ab"}
    objects = [tolerant(name, keys, **own) for name, (keys, own) in specs.items()]
    objects += [team(name, group("cpu", **cpu), group(GPU, **gpu)) for name, (cpu, gpu) in queues.items()]
    result = import_queues(text_of(*objects))
    if result.text is None:
        assert all("to its nodeLabels" in each.message for each in result.findings if each.is_error)
        return
    machines = {f"n{number}": (chance.choice(["", "s", "t"]), labels()) for number in range(8)}
    nodes = [machine(name, taints, 4, **own) for name, (taints, own) in machines.items()]
    for gpus in (0, 1):
        world = submit(World(nodes, parse_queues(result.text).tree), "a", 32, gpus=gpus)
        choices = list(product(*([specs[name] for name in each if each[name]] for each in queues["a"][: gpus + 1])))
        for taints, own in (machines[pod.node] for pod in world.live("a-") if pod.node):
            assert any(
                all(wanted.items() <= own.items() for _, wanted in choice) and taints in "".join(k for k, _ in choice)
                for choice in choices
            )


@pytest.mark.parametrize("labels", [{}, {"pool": "p"}])
@pytest.mark.parametrize(("preemption", "counts"), [({}, (0, 6)), (RECLAIM, (4, 2))])
def test_only_a_queue_that_reclaims_takes_its_quota_back(preemption, counts, labels):
    queues = team("a", cpus(4), cohort="c", preemption=preemption), team("b", cpus(2), cohort="c")
    world = World([node("n", 32, pool="p")], tree_of(flavor("any", **labels), *queues))
    assert submit(submit(world, "b", 6), "a", 6).counts("a", "b") == counts


@pytest.mark.parametrize("priority", [0, 100])
def test_any_takes_its_quota_back_from_a_gang_of_any_size_and_priority(priority):
    queues = [team(name, cpus(2), cohort="c", preemption=RECLAIM) for name in "ab"]
    world = World([4], tree_of(flavor("any"), *queues))
    world.add_gang("b", 4, queue="c.b.b", priority=priority)
    assert world.run(2).counts("b") == (4,)
    assert submit(world, "a", 2).counts("a", "b") == (2, 0)


@pytest.mark.parametrize(("strategy", "by_arrival"), [("StrictFIFO", True), ("BestEffortFIFO", False)])
def test_only_strict_order_gives_reservations_by_arrival(strategy, by_arrival):
    tree = tree_of(team("a", cpus(1), queueingStrategy=strategy))
    assert tree.queues["root.a.a"].properties.by_arrival is by_arrival


def test_like_warnings_are_printed_once_by_the_import_and_by_check():
    teams = [team(f"t{n}", group(f"credit{n}", any=1), cohort="c", stopPolicy="HoldAndDrain") for n in range(47)]
    imported = CliRunner().invoke(app, ["import", "kueue"], input=text_of(flavor("any"), *teams))
    (drained,) = (line for line in imported.stderr.splitlines() if "HoldAndDrain" in line)
    assert "46 more like it" in drained and all(f"'t{n}'" in drained for n in range(47))
    assert imported.stderr.count("limits nothing") == 1
    (line,) = CliRunner().invoke(app, ["check", "-"], input=imported.stdout).stderr.splitlines()
    assert "is not a resource that pods use" in line and all(f"'credit{n}'" in line for n in range(47))


def test_reclaiming_stays_within_the_cohort():
    others = team("b", cpus(1), cohort="far"), team("idle", cpus(3), cohort="far")
    world = World([4], tree_of(team("a", cpus(4), cohort="c", preemption=RECLAIM), *others))
    assert submit(submit(world, "b", 4), "a", 2).counts("a", "b") == (0, 4)


@pytest.mark.parametrize(("policy", "victims"), [("Never", 0), ("LowerPriority", 1)])
def test_priority_preempts_within_a_queue(policy, victims):
    world = World([8], tree_of(team("a", cpus(2), preemption={"withinClusterQueue": policy})))
    assert len(submit(submit(world, "a", 2), "a", 1, priority=5).victims) == victims


def test_a_name_means_the_local_queue_of_the_namespace():
    queues = cluster_queue("a", cpus(1)), cluster_queue("b", cpus(1)), cluster_queue("default", cpus(1))
    locals_ = [local("q.1", "a", "x"), local("q.1", "a", "y"), local("q.1", "b", "z")]
    tree = tree_of(*queues, locals_, local("default", "a", "x"), local("default", "b", "z"))
    assert [placed(tree, "q.1", each) for each in "xyzw"] == [
        "root.a.q_dot_1",
        "root.a.q_dot_1",
        "root.b.q_dot_1",
        None,
    ]
    assert [placed(tree, "", each) for each in "xyz"] == ["root.a.default", None, "root.b.default"]
    assert placed(tree, "root.b.q_dot_1", "y") is None


def test_a_held_local_queue_leaves_its_namesakes_open():
    tree = tree_of(
        cluster_queue("a", cpus(1)), local("default", "a", "x", stopPolicy="Hold"), local("default", "a", "y")
    )
    for name in ("default", ""):
        assert [tree.queues[placed(tree, name, each)].properties.paused for each in "xy"] == [True, False]


@pytest.mark.parametrize(
    ("selector", "served"),
    [
        (None, ""),
        ({"matchLabels": {"kubernetes.io/metadata.name": "y"}}, "y"),
        ({"matchLabels": {"tier": "gold"}}, "xz"),
        ({"matchExpressions": [{"key": "tier", "operator": "DoesNotExist"}]}, "yz"),
    ],
)
def test_the_selector_decides_by_what_the_file_says_of_a_namespace(selector, served):
    known = [
        {"kind": "Namespace", "metadata": {"name": n, "labels": v}} for n, v in (("x", {"tier": "gold"}), ("y", {}))
    ]
    tree = tree_of(cluster_queue("a", cpus(1), namespaceSelector=selector), [local("q", "a", n) for n in "xyz"], known)
    assert "".join(each for each in "xyz" if placed(tree, "q", each)) == served


def test_weights_and_topology_carry_over():
    levels = kueue("Topology", "t", levels=[{"nodeLabel": "block"}, {"nodeLabel": "rack"}])
    tree = tree_of(levels, team("a", cpus(1), fairSharing={"weight": "500m"}), team("b", cpus(8)))
    assert tree.topology == ("rack", "block")
    assert [tree.queues[f"root.{name}"].properties.weight for name in "ab"] == [0.5, 1]


@pytest.mark.parametrize(
    ("added", "warning"),
    [
        (team("b", cpus(1), color="red"), "unknown field 'color' in spec"),
        (team("b", cpus(1), preemption={"reclaim": "Any"}), "unknown field 'reclaim' in preemption"),
        (team("b", cpus(2, None, 1), cohort="c"), "several together can borrow past it"),
        (team("b", cpus(1), cohort="c", preemption={"reclaimWithinCohort": "LowerPriority"}), "of equal priority"),
        (team("b", cpus(1), preemption={"borrowWithinCohort": {"policy": "LowerPriority"}}), "has no equal"),
        (team("b", cpus(1), admissionChecks=["budget"]), "without these checks"),
        (team("b", cpus(1), queueingStrategy="StrictFIFO"), "can still pass"),
        (team("b", cpus(1), stopPolicy="HoldAndDrain"), "lets running work go on"),
        (team("b", cpus(1), fairSharing={"weight": 0}), "weight becomes 0.001"),
        (team("b", group(GPU, gone=1)), "'gone' is not in the file"),
        ([tolerant("t", "t", p="1"), *team("b", group("cpu", t=1))], "its quota is not spent on the nodes of t"),
        ([tainted("t", p="1"), *team("b", group("cpu", t=1))], "check that its nodes have 't=:NoSchedule'"),
        (team("b", group("credits", any=1)), "limits nothing"),
        (team("b", group("lab.example/fpga", any=1)), "check that pods ask for"),
        ([flavor("twin"), *team("b", group("cpu", twin=1))], "the two count as one"),
        ([flavor("p", p="1"), flavor("q", q="1"), *team("b", group("cpu", p=1, q=1))], "that flavor alone"),
        ([flavor("p", p="1"), *team("b", group("cpu", any=1, p=1))], "in one order, here p, other_nodes"),
        (local("q", "gone"), "'gone' is not in the file"),
        (local("root", "a"), "must give the path"),
        (kueue("AdmissionCheck", "budget"), "'AdmissionCheck' is not imported"),
    ],
)
def test_what_does_not_carry_over_is_said(added, warning):
    plain, result = (import_queues(text_of(flavor("any"), team("a", cpus(1)), more)) for more in ([], added))
    assert result.text and [warning in str(each.findings) for each in (plain, result)] == [False, True]


@pytest.mark.parametrize(
    ("added", "cause"),
    [
        (cluster_queue("b", cpus("lots")), "nominalQuota: 'lots' is not a quantity"),
        (cluster_queue("b", cpus(1, -1)), "borrowingLimit: '-1' is not a quantity"),
        (cluster_queue("b", cpus(None)), "needs a nominalQuota"),
        (cluster_queue("b", cpus(1), cpus(2)), "in two resource groups"),
        (cluster_queue("b", cpus(1) | {"coveredResources": ["memory"]}), "each of the coveredResources"),
        (cluster_queue("b", resourceGroups="cpu"), "must be a list"),
        (cluster_queue("b", stopPolicy="Stop"), "must be one of None, Hold, HoldAndDrain"),
        (cluster_queue("a", cpus(2)), "differs from the one on line 1"),
        (cluster_queue("B\x1b[2J"), r"cannot be named 'B\x1b[2J'"),
        (kueue("Cohort", "c", parentName="c"), "make a cycle"),
        (local("q", "a", "*"), "not the name of a namespace"),
        (flavor("any", **{"a b": "c"}), "is not a label"),
        (kueue("ResourceFlavor", "any", tolerations=[{"operator": "Near"}]), "Equal or Exists"),
    ],
)
def test_bad_input_gives_its_line_and_no_file(added, cause):
    result = import_queues(text_of(cluster_queue("a", cpus(1)), added))
    assert result.text is None and any(f.is_error and f.line == 3 and cause in f.message for f in result.findings)


def test_names_and_labels_stay_text_for_any_yaml_reader():
    reader = YAML(typ="safe", pure=True)
    reader.version = 1, 1
    labels = {"on": "no", "null": "010", "a": "1_000", "b": "true"}
    result = import_queues(text_of(flavor("off", **labels), team("no", group("cpu", off=1))))
    (partition,) = reader.load(result.text)["partitions"]
    assert partition["flavors"][0] == {"name": "off", "nodeSelector": labels}
    assert partition["queues"][0]["queues"][0]["name"] == "no"


def test_the_command_reads_a_list_as_windows_saves_it():
    objects = [flavor("any"), *team("a", cpus(1)), flavor("any"), {"kind": "Pod"}, "text"]
    saved = json.dumps({"kind": "List", "items": objects}, indent=1).replace("\n", "\r\n").encode("utf-8-sig")
    result = CliRunner().invoke(app, ["import", "kueue"], input=saved)
    assert (result.exit_code, result.stdout) == (0, import_queues(text_of(objects[:3])).text)
    assert CliRunner().invoke(app, ["import", "kueue", "-"], input="kind: Pod").exit_code == 1


@pytest.mark.parametrize("seed", range(60))
def test_any_valid_setup_gives_a_valid_file(seed):
    chance, kinds = random.Random(seed), ["p", "q", "r", "s" * 200]

    def some(choices):
        return chance.sample(choices, chance.randint(1, len(choices)))

    def groups():
        def quota():
            return chance.choice([0, 0, 1, 7, 2**62]), *chance.choices([None, 0, 3], k=2)

        covered = some([some(["cpu", "memory"]), [GPU], ["pods"]])
        return [group(*resources, **{name: quota() for name in some(kinds)}) for resources in covered]

    names = ["root", "default", "a.b", "c" * 200]
    objects = [flavor(name, **{key: chance.choice("12") for key in some(list("xyz"))[1:]}) for name in kinds]
    for at, name in enumerate(names):
        objects.append(
            kueue("Cohort", name, parentName=chance.choice([None, *names[:at]]), resourceGroups=groups()[1:])
        )
        objects.append(cluster_queue(name, *groups(), cohortName=chance.choice([None, *names])))
        objects += [local(each, name, f"n{at}") for each in some(names)[1:]]
    assert tree_of(objects)
