"""One cluster with work in every state, which `record` takes the golden files from and the upgrade test upgrades.

Each piece of work selects nodes of its own, or a queue of its own, so that every run gives the same numbers.
"""

import asyncio
import json

from muster.kube.client import path
from muster.sandbox.kubelet import STOP_SECONDS
from tests.cluster.checker import seats_of
from tests.cluster.objects import (
    GPU,
    container,
    driver,
    gang,
    job,
    member,
    pod,
    priority_class,
    queue,
    queue_file,
    task_groups,
    thing,
    yunikorn_pod,
)

TEAM, OTHER, UNMANAGED = "team", "other", "unmanaged"
ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
SLOW = {"notes": {STOP_SECONDS: "3600"}, "terminationGracePeriodSeconds": 3600}
URGENT = {"priorityClassName": "priority-100"}

_WORKERS = {"matchLabels": {"role": "worker"}}
_WORKER = {
    "nodeSelector": {"pool": "gpu"},
    "tolerations": [{"key": "dedicated", "operator": "Equal", "value": "ml", "effect": "NoSchedule"}],
    "affinity": {
        "podAntiAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": HOST, "labelSelector": _WORKERS}]
        }
    },
    "topologySpreadConstraints": [
        {"topologyKey": ZONE, "maxSkew": 2, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": _WORKERS}
    ],
}

_EXPLAINED = {
    "over-max": "gang/queued",
    "held-job": "job/held",
    "lone-pod": "lone",
    "no-node": "nowhere",
    "no-room": "crowded",
    "missing-members": "partial",
    "preempting": "claim",
    "reserving": "reserving",
    "running": "spark/spark",
}
_EXPLAINED_TO_A_VIEWER = ("over-max", "held-job", "no-room")


def queues(*, changed):
    """The change drops `retired`, which then drains, and lowers the max of `shrunk` below what it uses."""
    return queue_file(
        queue("main"),
        queue("capped", max={"vcore": 2, "memory": "8Gi"}, maxapplications=5),
        queue("owner", guaranteed=6),
        queue("borrower"),
        queue("shrunk", max=1 if changed else 2, properties={"quota.preemption.delay": "24h"}),
        *([] if changed else [queue("retired", max=4)]),
        properties={"preemption.delay": "1ms", "starvation.delay": "24h"},
        preemption={"quotapreemptionenabled": True},
    )


def on(pool, queue="main"):
    return {"nodeSelector": {"pool": pool}, "queue": queue}


def worker(number):
    body = member(f"seated-worker-{number}", "seated", "worker", 2, gpu=1, memory="1Gi", queue="main", **_WORKER)
    body["metadata"]["labels"]["role"] = "worker"
    return body


def broken(count):
    return gang("broken", 2, count=count, notes={"muster.sh/timeout": "2h"}, **on("general"))


def partial():
    return gang("partial", 3, **on("general"))


async def gang_records(lab):
    """By the name of the gang, of the Job, or of the lone pod."""
    names = {each.metadata.uid: each.metadata.name for each in lab.pods()}
    found = {}
    for each in (await lab.api.get(path("gangs", TEAM)))["items"]:
        name = each["spec"]["name"]
        lone = (names[uid] for uid in names if uid in name)
        found["held" if name.startswith("held-") else next(lone, name)] = each
    return found


async def queue_records(lab):
    return {each["spec"]["path"]: each for each in (await lab.api.get(path("queueusages")))["items"]}


async def build(lab):
    """Leaves kube-scheduler running, so nothing is Reserving yet."""
    await _set_up(lab)
    await _start_work(lab)
    await lab.box.set_queues(queues(changed=True))
    await lab.finish("done")
    await lab.kubelets.end(lab.pod("broken-1"), 1)
    await lab.create(*gang("claim", 2, 2, **on("wide", "owner")))
    await lab.until(lambda: not lab.running("victim"))
    await lab.create(pod("solo", 2, **on("narrow", "owner")))
    await lab.until(lambda: not lab.running("borrowed"))
    # A Job's age is in whole seconds, so only by coming first does it have a certain place in line.
    await lab.create(job("held", 2, as_gang=True, **on("general", "capped")))
    await lab.create(*gang("queued", 2, **on("general", "capped")))
    await lab.create(_lone())
    await lab.create(*partial()[:2], pod("nowhere", **on("none")), pod("crowded", 2, **on("small")))
    await lab.until(lambda: lab.held() == lab.placeholders() and sum(map(seats_of, lab.held())) == 4)


async def _set_up(lab):
    box, add_node = lab.box, lab.kubelets.add_node
    lab.ns = TEAM
    lab.namespaces += [TEAM, OTHER, UNMANAGED]
    await box.add_namespace(TEAM)
    await box.add_namespace(OTHER, annotations={"yunikorn.apache.org/namespace.quota": '{"cpu": "64"}'})
    await box.add_namespace(UNMANAGED, opted_in=False)
    for pool, cpu in {"general": 32, "wide": 4, "narrow": 2, "small": 2}.items():
        await add_node(pool, {"cpu": cpu}, {"pool": pool, ZONE: "a"})
    for zone in "ab":
        taints = [{"key": "dedicated", "value": "ml", "effect": "NoSchedule"}]
        await add_node(f"gpu-{zone}", {"cpu": 4, GPU: 1}, {"pool": "gpu", ZONE: zone}, taints=taints)
    await lab.create(priority_class(100, preemptionPolicy="Never"))
    subject = {"kind": "ServiceAccount", "name": "default"}
    binding = {"metadata": {"name": "view"}, "roleRef": {"kind": "ClusterRole", "name": "view"}, "subjects": [subject]}
    await lab.api.create(path("rbac.authorization.k8s.io/v1/rolebindings", TEAM), binding)
    await box.set_queues(queues(changed=False))
    await until_the_webhook_places(lab, "retired", **URGENT)


async def until_the_webhook_places(lab, leaf, **fields):
    """The webhook has watches of its own, which may be behind the reconciler's."""
    probe = "POST", path("pods", lab.ns) + "?dryRun=All", pod("probe", queue=leaf, **fields)

    async def is_placed():
        if await lab.api.unless({400, 403, 422, 500}, *probe):
            notes = (await lab.api.create(*probe[1:]))["metadata"].get("annotations", {})
            return notes.get("muster.sh/assigned-queue") == f"root.{leaf}"
        return False

    await lab.until(is_placed)


async def _start_work(lab):
    workers = {"name": "worker", "minMember": 2, "minResource": {"cpu": "2", "memory": "1Gi", GPU: "1"}}
    groups = [*json.loads(task_groups(leader=(1, 1))), {**workers, "labels": {"role": "worker"}, **_WORKER}]
    leader = member("seated-leader", "seated", "leader", groups=json.dumps(groups), **on("general"))
    spark = [{"name": n, "minMember": 1, "minResource": {"cpu": "1"}} for n in ("driver", "executor")]
    spark = json.dumps([each | {"nodeSelector": {"pool": "general"}} for each in spark])
    budget = {"maxUnavailable": 0, "selector": {"matchLabels": {"app": "kept"}}}
    await lab.create(pod("outsider", **on("small", None)), ns=UNMANAGED)
    await lab.create(pod("holder", 2, **on("general", "capped")), ns=OTHER)
    await lab.create(thing("policy/v1", "PodDisruptionBudget", "kept", spec=budget), ns=OTHER)
    await lab.create(*gang("victim", 2, 2, **on("wide", "borrower"), **SLOW))
    await lab.create(pod("borrowed", 2, **on("narrow", "borrower"), **SLOW))
    await lab.create(pod("filler", **on("small")))
    await lab.create(pod("old", **on("general", "retired")), pod("large", 2, **on("general", "shrunk")))
    await lab.until_running("", 8)  # Before any seat that could land on their nodes.
    hard = {"policy": "gangSchedulingStyle=Hard placeholderTimeoutInSeconds=600", **on("general")}
    await lab.create(*(yunikorn_pod(f"done-{n}", "done", "all", task_groups(all=(2, 1)), **hard) for n in range(2)))
    await lab.create(*broken(2), leader, driver("spark", notes={"muster.sh/task-groups": spark}, **on("general")))
    await lab.until_running("", 14)
    await lab.until_phase("broken", "Running")


def _lone():
    main = container(1, memory="512Mi", ports=[{"containerPort": 80, "hostPort": 8080}])
    return pod("lone", containers=[main], **on("general", "capped"))


async def stall(lab):
    """Stops kube-scheduler, so that one more gang stays Reserving. Returns once every record has caught up."""
    lab.box.plane.processes["kube-scheduler"].kill()
    notes = {"muster.sh/timeout": "1h", "muster.sh/topology": ZONE}
    await lab.create(*gang("reserving", 2, notes=notes, **on("general"), **URGENT))
    await lab.until(lambda: sum(map(seats_of, lab.placeholders("reserving"))) == 2)

    async def gangs():
        statuses = {name: each["status"] for name, each in (await gang_records(lab)).items()}
        return {name: (s["phase"], s["running"], s["held"], s["waiting"]) for name, s in statuses.items()}

    async def usage():
        statuses = {name: each["status"] for name, each in (await queue_records(lab)).items()}
        return {name: (s["used"].get("cpu"), s["waiting"]) for name, s in statuses.items()}

    await lab.until_equal(gangs, GANGS)
    await lab.until_equal(usage, USAGE)
    await lab.until(lambda: not any(_said(each).startswith(("Scheduling is", "admitted;")) for each in _in_line(lab)))
    await lab.until_reason("reserving", "placeholders hold a seat")


def _in_line(lab):
    return [each for each in lab.gated() if not each.metadata.name.startswith("reserving")]


def _said(pod):
    return pod.status.condition("PodScheduled").message


# The phase, and the members that run, the seats that are held and the members that wait.
GANGS = {
    "queued": ("Queued", 0, 0, 2),
    "held": ("Queued", 0, 0, 0),
    "partial": ("Queued", 0, 0, 2),
    "reserving": ("Reserving", 0, 0, 2),
    "claim": ("Preempting", 0, 0, 2),
    "solo": ("Preempting", 0, 0, 1),
    "victim": ("Running", 2, 0, 0),
    "seated": ("Running", 1, 2, 0),
    "spark": ("Running", 1, 1, 0),
    "broken": ("Running", 1, 1, 0),
    "done": ("Finished", 0, 0, 0),
}
# The CPUs in use, and the length of the line.
USAGE = {
    "root": ("23", 5),
    "root.main": ("12", 2),
    "root.capped": ("2", 3),
    "root.owner": (None, 0),
    "root.borrower": ("6", 0),
    "root.shrunk": ("2", 0),
    "root.retired": ("1", 0),
}


async def ask(lab, muster):
    """What the commands print after `stall`, by golden file. `muster` runs one of them."""
    admin, viewer = lab.box.plane.kubeconfig, await lab.box.kubeconfig_of(TEAM, "default")
    commands = {
        "queues": (admin, "queues"),
        "gangs": (admin, "gangs", "-A"),
        "gangs-as-viewer": (viewer, "gangs", "-n", TEAM),
        **{f"explain-{cause}": (admin, "explain", name, "-n", TEAM) for cause, name in _EXPLAINED.items()},
        **{f"explain-{c}-as-viewer": (viewer, "explain", _EXPLAINED[c], "-n", TEAM) for c in _EXPLAINED_TO_A_VIEWER},
    }
    slots = asyncio.Semaphore(2)

    async def answer(kubeconfig, *arguments):
        async with slots:
            return json.loads(await muster(*arguments, "-o", "json", KUBECONFIG=kubeconfig))

    return dict(zip(commands, await asyncio.gather(*(answer(*each) for each in commands.values())), strict=True))


async def ask_doctor(lab, muster):
    """It needs kube-scheduler."""
    return json.loads(await muster("doctor", "-o", "json", KUBECONFIG=lab.box.plane.kubeconfig))
