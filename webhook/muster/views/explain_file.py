"""`muster explain -f`: what would become of work that has not been submitted."""

from collections.abc import Iterable
from dataclasses import replace

from muster import names
from muster.core.values.causes import Code
from muster.core.values.explanation import WOULD_BE_REFUSED, WOULD_WAIT, Explanation
from muster.dialects.jobs import is_suspended_by_muster
from muster.dialects.pods import accepted_earlier, assigned_gang
from muster.dialects.questions import Unsubmitted, WhatIf
from muster.kube.client import Api, Json
from muster.views import dry_run
from muster.views.dry_run import Outcome
from muster.views.lookup import CannotDo, check_namespace, is_gated
from muster.views.questions import NoAnswer, ask

_ACCEPTED, _SUSPENDED = "would be accepted", "would be suspended, and not by muster"


async def explain_objects(api: Api, objects: list[Json]) -> list[Explanation]:
    """Returns an explanation for each piece of work, as if all objects were applied now, in the file's order."""
    await check_namespace(api)
    outcomes = [await dry_run.rehearse(api, each, objects) for each in objects if dry_run.is_understood(each)]
    if not any(each.work.pods or each.work.job or each.job_object or each.refusal for each in outcomes):
        kinds = ", ".join(dict.fromkeys(each["kind"] for each in objects)) or "nothing"
        raise CannotDo(
            f"the file has {kinds}, but muster can explain only pods and the kinds of workload that it knows"
        )
    judged = [(each, _by_admission(each)) for each in _by_gang(outcomes)]
    answered: dict[int, Explanation] = {}
    for namespace in dict.fromkeys(each.namespace for each, found in judged if found.state == WOULD_WAIT):
        queued = [(each, found) for each, found in judged if (each.namespace, found.state) == (namespace, WOULD_WAIT)]
        dependencies = [each.dependency for each in outcomes if each.dependency and each.namespace == namespace]
        answered |= await _ask_the_leader(api, namespace, queued, dependencies)
    return [answered.get(id(each), found) for each, found in judged]


def _by_gang(outcomes: list[Outcome]) -> Iterable[Outcome]:
    """Returns the outcomes of the work, with those of one gang's bare pods merged into one."""
    found: dict[object, Outcome] = {}
    for each in (each for each in outcomes if not each.dependency):
        work = each.work
        gang = assigned_gang(work.pods[0].first.metadata) if work.pods and work.subject.startswith("pod ") else ""
        if not gang:
            found[id(each)] = each
        else:
            empty = Outcome(Unsubmitted(f"gang {each.namespace}/{gang}"), each.namespace)
            whole = found.setdefault((each.namespace, gang), empty)
            whole.work.pods += work.pods
            whole.warnings = list(dict.fromkeys(whole.warnings + each.warnings))
    return found.values()


def _by_admission(outcome: Outcome) -> Explanation:
    """Returns what the dry runs show. Work that would go to a queue is left as waiting, for the leader to judge."""
    found, job = Explanation(outcome.work.subject, WOULD_WAIT, warnings=outcome.warnings), outcome.work.job
    pod = outcome.work.pods[0].first if outcome.work.pods else None
    found.queue = pod.metadata.annotations.get(names.ASSIGNED_QUEUE, "") if pod else ""
    if outcome.job_object and (accepted := accepted_earlier(outcome.job_object.metadata)):
        found.queue = found.queue or accepted.queue
    if outcome.refusal:
        found.state, found.cause, found.code = WOULD_BE_REFUSED, outcome.refusal, Code.INVALID
        found.warnings = [each for each in found.warnings if outcome.refusal not in each]
    elif outcome.job_object and outcome.job_object.is_suspended:
        found.state = _SUSPENDED
    elif outcome.unknown:
        found.state, found.note = _ACCEPTED, f"muster cannot predict its pods: {outcome.unknown}"
    elif not pod:
        found.state = "would make no pods"
    elif job and job.spec.suspend and not is_suspended_by_muster(job):
        found.state = _SUSPENDED
    elif not is_gated(pod):
        found.state = f"would not wait for muster, which does not manage namespace {outcome.namespace}"
    return found


async def _ask_the_leader(
    api: Api, namespace: str, queued: list[tuple[Outcome, Explanation]], dependencies: list[Json]
) -> dict[int, Explanation]:
    """Returns the leader's explanations, with what the dry runs have shown, by the `id` of each outcome."""
    try:
        answer = await ask(api, WhatIf([each.work for each, _ in queued], dependencies), namespace)
    except NoAnswer as error:
        note = f"whether it would wait is unknown, because {error}"
        return {id(each): replace(found, state=_ACCEPTED, note=note) for each, found in queued}
    for (outcome, found), foreseen in zip(queued, answer.explanations, strict=True):
        foreseen.queue, foreseen.warnings = foreseen.queue or found.queue, found.warnings + foreseen.warnings
        foreseen.note = "; ".join(filter(None, (foreseen.note, outcome.note)))
    return dict(zip((id(each) for each, _ in queued), answer.explanations, strict=True))
