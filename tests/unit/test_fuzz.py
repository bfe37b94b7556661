"""Whatever muster parses gives a value or a clear error, and what it accepts can be planned and stored."""

import asyncio
import json
import logging
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kubernetes.utils import parse_quantity

from muster.admission import app, dispatch, suspension
from muster.admission.context import Context
from muster.core.quota.placement import Placer, Submission, Unplaced
from muster.core.values.actions import Reserve, Save, SaveQueue
from muster.core.values.model import GangSpec, Key
from muster.core.values.resources import LARGEST, parse_amount, show_amount
from muster.core.values.timing import show_duration
from muster.dialects import spark_conf
from muster.dialects.durations import parse_duration, parse_limit
from muster.dialects.marks import Invalid
from muster.dialects.queue_file.parse import parse_queue_file
from muster.dialects.task_groups import parse_task_groups
from muster.dialects.templates import Defaults, predicted_shape
from muster.kube import objects as k8s
from muster.kube import watch
from muster.reconciler import placeholders, records
from muster.reconciler.read.facts import Facts
from muster.settings import Settings
from muster.simulator.snapshot import take_snapshot
from tests.cluster import objects as o
from tests.unit.builders import amounts, node, queue, tree
from tests.unit.fuzzing import TEXT, fuzzed, mistyped, spoilt
from tests.unit.test_commands import muster
from tests.unit.world import World

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
SELECTOR = {"matchLabels": {"app": "a"}, "matchExpressions": [{"key": "b", "operator": "In", "values": ["1"]}]}
TERM = {"topologyKey": "host", "labelSelector": SELECTOR, "matchLabelKeys": ["app"]}
RULES = {
    "nodeSelector": {"pool": "a"},
    "tolerations": [{"key": "a", "operator": "Equal", "value": "b", "effect": "NoSchedule"}],
    "affinity": {
        "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": SELECTOR["matchExpressions"]}]}},
        "podAntiAffinity": {REQUIRED: [TERM]},
    },
    "topologySpreadConstraints": [TERM | {"maxSkew": 1, "minDomains": 2, "whenUnsatisfiable": "DoNotSchedule"}],
}
LABELS = {"pool": "a", "b": "1"}
GROUPS = [
    {"name": "g", "minMember": 2, "minResource": {"cpu": 1, "memory": "1"}, "labels": {"app": "a", "b": "1"}, **RULES}
]
PROPERTIES = {"weight": "2", "preemption.delay": "1s", "time.limit.max": "1h", "priority.offset": "1"}
LIMITS = [{"users": ["ann"], "maxresources": {"vcore": 2}, "maxapplications": 1}]
LEAF = o.queue("q", max=4, guaranteed=2, properties=PROPERTIES, limits=LIMITS, adminacl="ann ops")
RULE = {"name": "provided", "create": True, "filter": {"users": ["^a.*"]}, "parent": {"name": "fixed", "value": "p"}}
QUEUES = o.queue_file(LEAF, o.queue("p", parent=True, childtemplate={"maxapplications": 2}), placementrules=[RULE])


def assert_storable(actions):
    for action in actions:
        match action:
            case Save(key, record) if record:
                stored = msgspec.json.decode(msgspec.json.encode(records.gang_object(key, record)))
                assert records.gang_record(stored)[1].groups == record.groups
            case SaveQueue(_, record) if record:
                assert records.queue_record(records.queue_object(record)).used == record.used
            case Reserve(gang, _, created):
                for new in created[:3]:
                    stored = msgspec.json.encode(placeholders.build(gang, [new], "pause", 0, ()))
                    assert placeholders.read_all(msgspec.json.decode(stored, type=k8s.Pod))[0].shape == new.shape


class Storing(World):
    def decide(self):
        before = len(self.tasks)
        super().decide()
        assert_storable(action for action, _ in self.tasks[before:])


def assert_plannable(*groups):
    world = Storing([node(f"n{n}", 4, memory=2**34, pods=4, **LABELS) for n in range(2)])
    world.check_starts = False
    world.join("g", "g-0", groups[0].name, GangSpec(groups))
    assert world.run().running() or str(world.reason("g"))


@fuzzed
@given(spoilt(GROUPS).map(json.dumps) | mistyped(json.dumps(GROUPS)))
def test_task_groups(text):
    with suppress(Invalid):
        assert_plannable(*parse_task_groups("task-groups", text, "ns"))


CONF = {
    "spark.executor.instances": "2",
    "spark.executor.memory": "${spark.size}",
    "spark.size": "1g",
    "spark.executor.cores": "1",
    "spark.executor.memoryOverheadFactor": "0.2",
    "spark.kubernetes.node.selector.pool": "a",
    "spark.kubernetes.executor.label.app": "a",
    "spark.executor.resource.gpu.amount": "0",
    "spark.executor.resource.gpu.vendor": "nvidia.com",
}
TEMPLATE = o.pod("t", **RULES, initContainers=[o.container(restartPolicy="Always")])


@fuzzed
@given(spoilt(CONF) | st.just(CONF), spoilt(TEMPLATE).map(json.dumps) | mistyped("spec: {nodeSelector: {pool: a}}"))
def test_sparks_conf_and_template(conf, template):
    text = "".join(f"{key}={value}\n" for key, value in conf.items())
    with suppress(Invalid):
        assert_plannable(spark_conf.executor_group(k8s.Metadata(), text, template, Defaults("ns")))


def test_an_overhead_factor_too_large_for_a_float_is_refused():
    with pytest.raises(Invalid, match="memoryOverheadFactor is not a number"):
        spark_conf.requests_of({"spark.executor.memoryOverheadFactor": "9" * 500}, "")


def test_a_template_whose_request_is_no_quantity_is_refused_with_the_cause():
    spec = k8s.PodSpec(containers=(k8s.Container(resources=k8s.Requirements({"cpu": "lots"})),))
    with pytest.raises(Invalid, match="is not a quantity"):
        predicted_shape(spec, {}, Defaults("ns"))


@fuzzed
@given(st.sampled_from(["cpu", "memory"]), mistyped("1.5Gi", "500m", "12e3", "7") | TEXT)
def test_quantities(name, text):
    try:
        amount = parse_amount(name, text)
    except ValueError as error:
        assert "is not a quantity" in str(error)
    else:
        assert amount >= 0 and parse_amount(name, show_amount(name, amount)) == amount
        if 1 < amount < LARGEST and " " not in text and text.isprintable() and len(text) < 20:
            assert 0 <= amount - parse_quantity(text) * (1000 if name == "cpu" else 1) < 1


@fuzzed
@given(mistyped("1h30m", "7d", "0.5s", "0") | TEXT)
def test_durations(text):
    with suppress(Invalid):
        assert parse_duration(text) >= 0
    with suppress(Invalid):
        limit = parse_limit(text)
        assert parse_limit(show_duration(limit)) == pytest.approx(limit, abs=1)


@fuzzed
@given(spoilt(json.loads(QUEUES)).map(json.dumps) | mistyped(QUEUES), TEXT)
def test_queue_files(text, asked):
    parsed = parse_queue_file(text)
    assert (parsed.tree is None) == bool(parsed.errors)
    for name in (asked, "root.q") if parsed.tree else ():
        with suppress(Unplaced):
            world = Storing([4], parsed.tree)
            world.add_gang("g", 2, queue=Placer(parsed.tree).place(Submission("ann", (), name)).queue[5:])
            assert world.run().running() or str(world.reason("g"))


def assert_simulates_or_says_why(folder, text, **files):
    for name, content in {"queues.yaml": QUEUES, "start": text, **files}.items():
        (folder / name).write_text(content)
    result = muster("simulate", folder / "queues.yaml", folder / "start", "--until", "1m")
    assert result.exit_code == 0 or result.stderr.startswith("muster: ")
    assert all(each.isprintable() or each == "\n" for each in result.output)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


NODES = {"nodes": [{"count": 2, "resources": {"cpu": 4}}]}
JOB = {"name": "j", "queue": "root.q", "user": "ann", "pods": 2, "at": "1s", "runs": "9s", "limit": "1m"}
CSV = "name,queue,user,pods,at,runs,limit,cpu\nj,root.q,ann,2,1,9,60,1\n"
SWF = "; MaxProcs: 8\n1 0 5 9 2 -1 -1 2 60 -1 1 1 1 -1 1 -1 -1 -1\n"


@fuzzed
@given(st.tuples(st.just("t.csv"), mistyped(CSV)) | st.tuples(st.just("t.swf"), mistyped(SWF)))
def test_traces(folder, trace):
    assert_simulates_or_says_why(folder, json.dumps(NODES | {"trace": trace[0]}), **dict([trace]))


@fuzzed
@given(spoilt(NODES | {"jobs": [JOB | {"resources": {"cpu": "1"}}]}))
def test_workloads(folder, workload):
    assert_simulates_or_says_why(folder, json.dumps(workload))


def a_snapshot():
    world = World([replace(node("n0"), allocatable=amounts(4, pods=9))], tree(queue("q", fair=True, half_life=60)))
    world.set_quota(Key("ns", "quota"), amounts(100))
    world.add("earlier")
    world.run(5).finish("earlier")
    world.add_gang("running", 2)
    world.join("roles", "roles-0", "g", GangSpec(parse_task_groups("", json.dumps(GROUPS), "ns")))
    world.add_job("job", 3, limit=30)
    return msgspec.json.decode(msgspec.json.encode(take_snapshot(world.run().core)))


@fuzzed
@given(st.deferred(lambda: spoilt(a_snapshot())))
def test_snapshots(folder, snapshot):
    assert_simulates_or_says_why(folder, json.dumps(snapshot))


def stored(body, **status):
    name = body["metadata"]["name"]
    meta = {"namespace": "ns", "uid": name, "resourceVersion": "1", "creationTimestamp": "2026-01-01T00:00:00Z"}
    return body | {"metadata": meta | body["metadata"], "status": status}


def gated(body):
    body["spec"]["schedulingGates"] = [{"name": "muster.sh/admission"}]
    body["metadata"]["annotations"] |= {"muster.sh/assigned-queue": "root.ns", "muster.sh/groups": "[]"}
    return stored(body, phase="Pending")


GANG_JOB = o.job("j", 2, notes={"muster.sh/job-gang": "j"}, job_spec={"suspend": True}, **RULES)
GANG_JOB["metadata"]["annotations"] = {"muster.sh/held": "true", "muster.sh/time-limit": "1h"}
CLAIMS = [{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]
SIZE, WHEN = {"storage": "1Gi"}, "2026-01-01T00:00:01Z"
RESIZED = [{"name": "main", "resources": {"requests": {"cpu": "2"}}, "allocatedResources": {"cpu": "2"}}]
ON_A_NODE = o.gang("r", 1, nodeName="n", notes={"muster.sh/assigned-queue": "root.ns"})[0]
NAMESPACE = o.thing("v1", "Namespace", "ns", {"muster.sh/enabled": "true"})
NAMESPACE["metadata"] |= {"namespace": "", "annotations": {f"{o.YK}namespace.quota": '{"cpu": "64"}'}}
NODE = o.thing("v1", "Node", "n", LABELS | {"host": "n"}, spec={"taints": [{"key": "a", "effect": "PreferNoSchedule"}]})
CLUSTER = {
    "namespaces": [stored(NAMESPACE)],
    "priorityclasses": [stored(o.priority_class(5, globalDefault=True))],
    "nodes": [stored(NODE, allocatable={"cpu": "16", "memory": "8Gi", "pods": "20"})],
    "csinodes": [stored(o.thing("", "", "n", spec={"drivers": [{"name": "d", "allocatable": {"count": 2}}]}))],
    "deployments": [stored(o.replicated("Deployment", "d", 2))],
    "resourcequotas": [stored(o.resource_quota(64), hard={"requests.cpu": "64"}, used={"requests.cpu": "1"})],
    "poddisruptionbudgets": [stored(o.thing("", "", "b", spec={"selector": SELECTOR}), disruptionsAllowed=1)],
    "limitranges": [stored(o.thing("", "", "l", spec={"limits": [{"type": "Container", "default": {"memory": "1"}}]}))],
    "runtimeclasses": [stored(o.thing("", "", "r", overhead={"podFixed": {"cpu": "1m"}}))],
    "storageclasses": [stored(o.thing("", "", "s", provisioner="d", volumeBindingMode="WaitForFirstConsumer"))],
    "csidrivers": [stored(o.thing("", "", "d", spec={"storageCapacity": True}))],
    "csistoragecapacities": [
        stored(o.thing("", "", "c", storageClassName="s", capacity="9Gi", nodeTopology={"matchLabels": {"host": "n"}}))
    ],
    "persistentvolumes": [stored(o.thing("", "", "v", spec={"capacity": SIZE, "storageClassName": "s"}))],
    "persistentvolumeclaims": [
        stored(o.thing("", "", "c", spec={"storageClassName": "s", "resources": {"requests": SIZE}}))
    ],
    "podgroups": [stored(o.pod_group("volcano", "v", 2, minResources={"cpu": "2"}, minTaskMember={"a": 2}))],
    "jobs": [stored(GANG_JOB, succeeded=0, failedIndexes="")],
    "pods": [
        *map(gated, o.gang("g", 2, volumes=CLAIMS, notes={"muster.sh/timeout": "1m", o.LIMIT: "1h"})),
        gated(o.pod("v-0", notes={"scheduling.k8s.io/group-name": "v"}, runtimeClassName="r", **RULES)),
        gated(o.pod("w-0", notes={"muster.sh/workload-gang": '{"size":2,"name":"w","resources":{"cpu":2000}}'})),
        gated(o.driver("app", (2, 1))),
        stored(o.executor("app", 1, nodeName="n")),
        stored(
            ON_A_NODE,
            phase="Pending",
            containerStatuses=RESIZED,
            conditions=[{"type": "PodScheduled", "lastTransitionTime": WHEN}],
        ),
    ],
}
OF_STORAGE = ("csinodes", "csidrivers", "storageclasses", "persistentvolumes")
for resource in ("priorityclasses", "nodes", "runtimeclasses", *OF_STORAGE):
    CLUSTER[resource][0]["metadata"]["namespace"] = ""


def facts_of(cluster):
    """The reconciler's readers, given the events that its watches would get."""
    facts = Facts(None, Settings(), SimpleNamespace(create_task=lambda work: work.close()))
    watches = [*facts.directory._mirrors, *facts._context, facts.jobs.watch, facts.pods.watch]
    facts._observe(facts.directory.tree)
    for resource, bodies in cluster.items():
        found = next(each for each in watches if each._url.endswith(f"/{resource}"))
        for body in bodies:
            found._handle(watch._Event("ADDED", msgspec.Raw(json.dumps(body))))
    return facts


@st.composite
def a_spoilt_cluster(draw):
    resource = draw(st.sampled_from([*CLUSTER, *["pods"] * 10, "jobs"]))
    index = draw(st.integers(0, len(CLUSTER[resource]) - 1))
    bodies, body = list(CLUSTER[resource]), draw(spoilt(CLUSTER[resource][index]))
    own = {
        key: bodies[index]["metadata"][key]
        for key in ("name", "namespace", "uid", "resourceVersion", "creationTimestamp")
    }
    meta = body.get("metadata")
    bodies[index] = body | {"metadata": (meta if isinstance(meta, dict) else {}) | own}  # The API server sets those.
    return CLUSTER | {resource: bodies}


class Errors(logging.Handler):
    def emit(self, record):
        """It is set aside either way, but only these have words that a user can act on."""
        assert not record.exc_info or isinstance(record.exc_info[1], ValueError | msgspec.ValidationError), (
            record.exc_info
        )


@pytest.fixture(scope="module")
def clear_errors_only():
    logging.getLogger("muster").addHandler(handler := Errors())
    yield
    logging.getLogger("muster").removeHandler(handler)


@fuzzed
@given(a_spoilt_cluster())
def test_watched_objects(clear_errors_only, cluster):
    async def read():  # Setting an object aside starts a timer, which needs a running loop.
        return facts_of(cluster).core

    core, now = asyncio.run(read()), 1767225602.0
    core.recover({}, (), now)
    for later in (0, 11, 1000):
        decision = core.decide(now + later)
        assert not decision.errors
        assert_storable(decision.actions)


def test_the_cluster_that_is_spoilt_has_work_that_starts():
    core = facts_of(CLUSTER).core
    core.recover({}, (), 1767225602.0)
    assert {"g", "app"} <= {each.gang.name for each in core.decide(1767225602.0).actions if isinstance(each, Reserve)}


def review(body, operation="CREATE"):
    kind = {"kind": body["kind"], "group": body["apiVersion"].rpartition("/")[0]}
    caller = {"username": "ann", "groups": ["ops"]}
    objects = {"object": body, "oldObject": json.loads(json.dumps(body)) if operation == "UPDATE" else None}
    return {"kind": kind, "operation": operation, "namespace": "ns", "userInfo": caller, **objects}


KUEUE = {"kueue.x-k8s.io/queue-name": "q"}
POD = o.template_of(o.pod("p"))
SUBMITTED = [
    o.pod("p", nodeName="n", notes={o.LIMIT: "1h"}, **RULES),
    *CLUSTER["pods"][:5],
    o.yunikorn_pod("y", "app", "g", json.dumps(GROUPS), policy="placeholderTimeoutInSeconds=5"),
    o.job("j", 2, as_gang=True),
    GANG_JOB,
    o.cron_job("c"),
    o.replicated("Deployment", "d", 2),
    o.thing(
        "jobset.x-k8s.io/v1",
        "JobSet",
        "s",
        KUEUE,
        spec={"replicatedJobs": [{"name": "a", "replicas": 2, "template": {"spec": {"template": POD}}}]},
    ),
    o.thing(
        "kubeflow.org/v1", "TFJob", "t", KUEUE, spec={"tfReplicaSpecs": {"Worker": {"replicas": 2, "template": POD}}}
    ),
    o.thing(
        "ray.io/v1",
        "RayCluster",
        "r",
        KUEUE,
        spec={"headGroupSpec": {"template": POD}, "workerGroupSpecs": [{"replicas": 1, "template": POD}]},
    ),
    o.thing("sparkoperator.k8s.io/v1", "SparkApplication", "a", KUEUE, spec={"driver": {"labels": {"a": "b"}}}),
]


@fuzzed
@given(spoilt(*(review(body, operation) for body in SUBMITTED for operation in ("CREATE", "UPDATE"))))
async def test_admission_reviews(request_body):
    facts = facts_of({key: CLUSTER[key] for key in ("namespaces", "priorityclasses")})
    facts.directory.queues.settled.set()
    routes = app.Routes(Context(Settings(), facts.directory))
    body = json.dumps({"request": request_body | {"uid": "1", "namespace": "ns"}}).encode()
    for judge in (dispatch.mutate, dispatch.validate, suspension.mutate):
        uid, verdict = await routes._judge(judge, body)
        assert "its log says more" not in verdict.refusal
        assert json.loads(verdict.encode(uid))["response"]["uid"] == "1"
