"""Names work as its user knows it, and finds work by such a name."""

from collections.abc import Callable, Iterable, Sequence

from muster.core.state.gang import NOBODY, Gang
from muster.core.state.whole import View
from muster.core.values.explanation import Viewer
from muster.core.values.model import BATCH_JOB, Job, Pod, age
from muster.core.values.overview import SomeWork


def title_of(state: View, gang: Gang) -> str:
    """Returns the job that the gang belongs to as KIND/NAME, or else the gang or its lone pod."""
    if gang.declared.title:
        return gang.declared.title
    if not (pod := gang.members.founder() if gang.lone else None):
        return f"gang/{gang.key.name}"
    job = state.cluster.jobs.get(pod.controller)
    return f"{job.kind}/{job.name}" if job else f"pod/{pod.name}"


def full_name(state: View, gang: Gang) -> str:
    return f"{gang.key.namespace}/{title_of(state, gang)}"


def some_of(state: View, gangs: Iterable[Gang], viewer: Viewer, most: int) -> SomeWork:
    """Counts the jobs that the gangs belong to, and names up to `most` of those that the viewer may see."""
    namespaces = {full_name(state, gang): gang.key.namespace for gang in gangs}
    return SomeWork(sorted(name for name, each in namespaces.items() if viewer.sees(each))[:most], len(namespaces))


def find_waiting(state: View, namespace: str, kinds: Sequence[str], name: str) -> tuple[str, str] | None:
    """Returns the first of the kinds that has work of that name, and the UID of its oldest waiting pod or its Job.

    Returns None if that work does not wait, or if only the operator's object that it is part of can tell its state.
    """
    gangs = [gang for key, gang in state.gangs.items() if key.namespace == namespace and gang.owner is not NOBODY]
    for kind in kinds:
        if not (found := _named(gangs, kind, name, lambda gang: title_of(state, gang))):
            continue
        waiting = [each for each in found if (each.held if isinstance(each, Job) else each.gated)]
        if not waiting:
            return None
        first = min(waiting, key=lambda each: (0, "") if isinstance(each, Job) else age(each))
        gang = state.gang_of[first.uid]
        if gang.declared.job and (kind in ("pod", "gang", BATCH_JOB) or not state.backlog.asks_of(gang)):
            return None
        return kind, first.uid
    return None


def _named(gangs: list[Gang], kind: str, name: str, title: Callable[[Gang], str]) -> list[Pod | Job]:
    if kind == "pod":
        return [member.pod for gang in gangs for member in gang.members if member.pod.name == name]
    found: list[Pod | Job] = []
    for gang in gangs:
        if (gang.key.name == name) if kind == "gang" else (title(gang) == f"{kind}/{name}"):
            found += [*filter(None, [gang.job]), *(member.pod for member in gang.members)]
    return found
