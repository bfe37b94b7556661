"""What tests do to a submitted object, and what they look for."""

from muster.kube.client import MERGE, path, url_of
from tests.cluster.checker import is_gated, is_placeholder
from tests.cluster.objects import pod, queue

NO_ROOM = "not enough cpu"
EXPIRED = "muster.sh/expired"


async def set_up(lab, *nodes, **team):
    """Adds nodes and three queues. The queue `owner` may take all the CPUs from `team` at once."""
    await lab.nodes(*nodes)
    queues = queue("default"), queue("team", **team), queue("owner", guaranteed=sum(nodes))
    await lab.queues(*queues, properties={"preemption.delay": "1ms"})


async def occupy(lab, cpu, name="holder", **fields):
    await lab.create(pod(name, cpu, **fields))
    await lab.until_running(name, 1)


async def preempt(lab, cpu):
    """Returns once the pod `claim` runs."""
    await occupy(lab, cpu, "claim", queue="owner")


async def add_rival(lab, cpu):
    """Returns once the pod `rival` waits for room."""
    await lab.create(pod("rival", cpu))
    await lab.until_reason("rival", NO_ROOM)


async def apply(lab, body, *flags):
    """Returns what kubectl said."""
    return await lab.kubectl("apply", "--validate=false", *flags, "-f", "-", stdin=body)


async def patch(lab, body, **fields):
    await lab.api.patch(url_of(body, lab.ns), fields, MERGE)


async def delete(lab, body):
    await lab.api.delete(url_of(body, lab.ns), propagationPolicy="Background")


async def stored(lab, body):
    return await lab.api.get(url_of(body, lab.ns))


async def is_suspended(lab, body):
    spec = (await stored(lab, body))["spec"]
    return bool(spec.get("suspend") or spec.get("runPolicy", {}).get("suspend"))


async def events_on(lab, body, reason):
    about = f"involvedObject.kind={body['kind']},involvedObject.name={body['metadata']['name']}"
    found = await lab.api.get(path("events", lab.ns), fieldSelector=f"reason={reason},source=muster,{about}")
    return [each["message"] for each in found["items"]]


async def until_waiting(lab, prefix, count, reason=NO_ROOM):
    """Returns once there are that many pods, all at the gate, and one of them gives the reason."""

    def is_waiting():
        messages = [each.status.condition("PodScheduled").message for each in lab.gated(prefix)]
        return len(lab.pods(prefix)) == len(messages) == count and any(reason in each for each in messages)

    await lab.until(is_waiting)


async def until_expired(lab, body):
    """Returns once a time limit has suspended the object and its pods are gone."""

    async def is_expired():
        return EXPIRED in (await stored(lab, body))["metadata"].get("annotations", {})

    await lab.until(is_expired)
    await lab.until(lambda: not lab.pods(body["metadata"]["name"]))
    assert await is_suspended(lab, body)


async def until_replaced(lab, lost, prefix, count):
    await lab.until(lambda: lost.metadata.uid not in lab.kubelets.pods and len(lab.running(prefix)) == count)


def record_releases(lab, prefix):
    """Returns a set that gains the UID of each such pod that is seen past the gate from now on."""
    released = set()

    def note(one, _):
        if one.metadata.name.startswith(prefix) and not (is_gated(one) or is_placeholder(one)):
            released.add(one.metadata.uid)

    lab.kubelets.listeners.append(note)
    return released


def uids(pods):
    return {each.metadata.uid for each in pods}


def queues_of(pods):
    return {each.metadata.annotations.get("muster.sh/assigned-queue") for each in pods}


def users_of(pods):
    return {each.metadata.annotations.get("muster.sh/user") for each in pods}
