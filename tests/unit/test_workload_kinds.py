"""The table of kinds: what each row reads from an object, and that the manifests and the manual follow it."""

from pathlib import Path

import msgspec
import pytest
from ruamel.yaml import YAML

from muster import names
from muster.dialects.marks import Invalid
from muster.dialects.pod_groups import POD_GROUP_RESOURCES
from muster.dialects.templates import Defaults
from muster.dialects.workloads import gangs, job_object
from muster.dialects.workloads.kinds import KINDS, OPERATORS_KINDS
from muster.dialects.workloads.stamp import JobStamp, is_kept_for_jobs
from muster.kube.objects import Metadata
from tests import generate_manifests


def objects_in(name):
    return list(YAML(typ="safe").load_all(Path(__file__).parents[2] / "manifests/base" / name))


@pytest.mark.parametrize("file", generate_manifests.FILES, ids=lambda file: file.name)
def test_the_rules_for_operators_kinds_are_up_to_date(file):
    assert "rayclusters" in file.read_text()
    assert file.read_text() == generate_manifests.generated(file.read_text()), "run `make manifests`"


def test_both_roles_may_watch_each_kind_of_pod_group():
    rules = [rule for each in objects_in("rbac.yaml") for rule in each.get("rules", ())]
    watched = [set(rule["apiGroups"]) for rule in rules if rule.get("resources") == ["podgroups"]]
    assert watched == [{resource.partition("/")[0] for resource in POD_GROUP_RESOURCES}] * 2


POD = {"spec": {"containers": [{"name": "node", "resources": {"requests": {"cpu": "1"}}}]}}
RAY = {
    "headGroupSpec": {"template": POD},
    "workerGroupSpecs": [
        {"groupName": "gpu", "replicas": 9, "minReplicas": 1, "maxReplicas": 2, "numOfHosts": 2, "template": POD}
    ],
}
SPARK = {"driver": {"cores": 1}, "executor": {"instances": 3}}
JOBS = [
    {"name": "init", "template": {"spec": {"template": POD}}},
    {
        "name": "node",
        "replicas": 2,
        "dependsOn": [{"name": "init", "status": "Complete"}],
        "template": {
            "metadata": {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}},
            "spec": {"parallelism": 3, "template": POD},
        },
    },
]
RUNTIME = {"template": {"spec": {"replicatedJobs": JOBS}}}
RAY_WORKER, NODE = (
    {"ray.io/node-type": "worker", "ray.io/group": "gpu"},
    {"jobset.sigs.k8s.io/replicatedjob-name": "node"},
)
WORKER = {"training.kubeflow.org/replica-type": "worker"}


def kubeflow(prefix, leader="Master", **workers):
    return {f"{prefix}ReplicaSpecs": {leader: {"template": POD}, "Worker": {"template": POD, **workers}}}


# By kind: a spec, the minimum of each task group in each stage, and the labels of a pod of the last group.
READ = {
    "sparkapplication": (SPARK, [{"driver": 1, "executor": 0}], {"spark-role": "executor", "spark-app-selector": "a"}),
    "scheduledsparkapplication": ({"template": SPARK}, [{"driver": 1, "executor": 0}], None),
    "jobset": ({"replicatedJobs": JOBS}, [{"init": 1}, {"node": 6}], NODE),
    "trainjob": ({"trainer": {"numNodes": 4}}, [{"init": 1}, {"node": 4}], NODE),
    "pytorchjob": (kubeflow("pytorch", replicas=2), [{"master": 1, "worker": 2}], WORKER),
    "tfjob": (kubeflow("tf", "PS"), [{"ps": 1, "worker": 1}], WORKER),
    "xgboostjob": (kubeflow("xgb"), [{"master": 1, "worker": 1}], WORKER),
    "paddlejob": (kubeflow("paddle"), [{"master": 1, "worker": 1}], WORKER),
    "jaxjob": ({"jaxReplicaSpecs": {"Worker": {"replicas": 2, "template": POD}}}, [{"worker": 2}], WORKER),
    "mxjob": (kubeflow("mx", "Scheduler"), [{"scheduler": 1, "worker": 1}], WORKER),
    "mpijob": (
        kubeflow("mpi", "Launcher"),
        [{"launcher": 1, "worker": 0}],
        {"training.kubeflow.org/job-role": "worker"},
    ),
    "raycluster": (RAY, [{"headgroup": 1, "gpu": 4}], RAY_WORKER),
    "rayjob": ({"rayClusterSpec": RAY}, [{"headgroup": 1, "gpu": 4, "submittergroup": 1}], {}),
    "rayservice": ({"rayClusterConfig": RAY | {"enableInTreeAutoscaling": True}}, [{"headgroup": 1, "gpu": 2}], None),
    "leaderworkerset": (
        {"leaderWorkerTemplate": {"size": 4, "leaderTemplate": POD, "workerTemplate": POD}},
        [{"leader": 1, "worker": 3}],
        {"leaderworkerset.sigs.k8s.io/worker-index": "2"},
    ),
    "vcjob": (
        {"minAvailable": 2, "tasks": [{"name": "t", "replicas": 3, "template": POD}]},
        [{"t": 2}],
        {"volcano.sh/task-spec": "t"},
    ),
}


def read(name, spec, **annotations):
    stored = msgspec.convert({"metadata": {"name": "j", "annotations": annotations}, "spec": spec}, job_object.Stored)
    return job_object.read(KINDS[name], "", stored, RUNTIME)


def specs_of(job):
    return [gangs.gang_spec(job, job.layout, stage, "g", Defaults("ns")) for stage in gangs.stages_of(job.layout)]


def minimums_of(job):
    return [{group.name: group.minimum for group in spec.groups} for spec in specs_of(job)]


@pytest.mark.parametrize("kind", OPERATORS_KINDS, ids=lambda kind: kind.name)
def test_each_kind_gives_its_task_groups_and_is_in_the_manual(kind):
    spec, expected, labels = READ[kind.name]
    job = read(kind.name, spec)
    assert minimums_of(job) == expected
    if labels is not None:
        assert gangs.Followed(job).place_of(Metadata(labels=labels)).group == list(expected[-1])[-1]
    assert kind.kind in (Path(__file__).parents[2] / "docs/operators.md").read_text()


@pytest.mark.parametrize(
    ("name", "size", "expected"),
    [
        ("pytorchjob", "2", {"master": 1, "worker": 1}),
        ("pytorchjob", "99", {"master": 1, "worker": 2}),
        ("rayjob", "3", {"headgroup": 1, "gpu": 2, "submittergroup": 1}),
        ("leaderworkerset", "1", {"leader": 1, "worker": 0}),
    ],
)
def test_a_gang_size_keeps_leaders_and_helpers_whole(name, size, expected):
    assert minimums_of(read(name, READ[name][0], **{names.GANG_SIZE: size})) == [expected]


def test_exclusive_placement_gives_each_job_a_domain_up_to_a_limit():
    exclusive = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}
    last = specs_of(read("jobset", {"replicatedJobs": JOBS}, **exclusive))[-1]
    assert [(each.minimum, each.topology, each.made_at_once) for each in last.groups] == [(3, "rack", 1)] * 2
    assert "at most 256" in read("jobset", {"replicatedJobs": [JOBS[0] | {"replicas": 10**9}]}, **exclusive).problem


def test_a_gang_past_the_largest_size_is_refused_unless_its_minimum_is_within():
    spec = kubeflow("pytorch", replicas=10**9)
    with pytest.raises(Invalid, match="at most 20000 members"):
        specs_of(read("pytorchjob", spec))
    assert minimums_of(read("pytorchjob", spec, **{names.GANG_SIZE: "3"})) == [{"master": 1, "worker": 2}]


@pytest.mark.parametrize("stem", ["train", "x" * 253, "Not A Name", "a." * 100 + "a"])
@pytest.mark.parametrize("suffix", [(), ("12-5c9d8f7b6d", "1"), ("É" * 99,)])
def test_a_jobs_gang_has_a_valid_name_that_is_kept_for_jobs(stem, suffix):
    name = JobStamp("leaderworkerset", "j", "uid").gang_name(stem, *suffix)
    assert names.is_label_value(name) and names.is_object_name(name) and is_kept_for_jobs(name)
