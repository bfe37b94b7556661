"""`muster explain -f`: what would become of work that has not been submitted."""

from collections.abc import Iterable
from functools import partial

import msgspec

from muster import names
from muster.core.door import Core
from muster.core.values.causes import Cause, Code, remedy
from muster.core.values.explanation import Explanation
from muster.core.values.resources import unflavored
from muster.dialects.jobs import is_suspended_by_muster
from muster.dialects.pods import accepted_earlier, assigned_gang
from muster.kube import objects as k8s
from muster.kube.client import Api, Json
from muster.kube.shapes import request_of
from muster.reconciler.read.facts import Facts
from muster.views import dry_run
from muster.views.dry_run import Outcome
from muster.views.explain_namespace import describe_budget, spent_budgets, usage_of, visible_queues
from muster.views.lookup import CannotDo, check_namespace, is_gated
from muster.views.object_pods import put_object
from muster.views.replay import decide_if_allowed

REFUSED, WOULD_WAIT = "would be refused", "would wait"


async def explain_objects(api: Api, objects: list[Json]) -> list[Explanation]:
    """Returns an explanation for each piece of work, as if all objects were applied now, in the file's order."""
    await check_namespace(api)
    outcomes = [await dry_run.rehearse(api, each, objects) for each in objects if dry_run.is_understood(each)]
    if not any(each.pods or each.job or each.job_object or each.refusal for each in outcomes):
        kinds = ", ".join(dict.fromkeys(each["kind"] for each in objects)) or "nothing"
        raise CannotDo(
            f"the file has {kinds}, and only pods and the kinds of workload that muster knows can be foreseen"
        )
    core = await decide_if_allowed(api, partial(_submit, outcomes))
    return [await _judge(api, core, each) for each in _by_gang(outcomes)]


def _submit(outcomes: list[Outcome], facts: Facts) -> None:
    for each in outcomes:
        if each.dependency:
            resource = f"{each.dependency['apiVersion']}/{each.dependency['kind'].lower()}s".removeprefix("v1/")
            if mirror := facts.pods.surroundings.mirrors.get(resource):
                mirror.report(mirror.items_of(msgspec.json.encode({"metadata": {}, "items": [each.dependency]}))[1][0])
        if each.job:
            facts.jobs.watch.report(each.job)
            if each.job.spec.suspend:
                continue
        if each.job_object:
            if each.refusal or each.job_object.is_suspended:
                continue
            put_object(facts, each.job_object, each.pods)
        for pod in each.pods:
            facts.pods.watch.report(pod)


def _by_gang(outcomes: list[Outcome]) -> Iterable[Outcome]:
    """Returns the outcomes of the work, with those of one gang's bare pods merged into one."""
    found: dict[object, Outcome] = {}
    for each in (each for each in outcomes if not each.dependency):
        gang = assigned_gang(each.pods[0].metadata) if each.pods and each.subject.startswith("pod ") else ""
        if not gang:
            found[id(each)] = each
        else:
            whole = found.setdefault((each.namespace, gang), Outcome(f"gang {each.namespace}/{gang}", each.namespace))
            whole.pods += each.pods
            whole.warnings = list(dict.fromkeys(whole.warnings + each.warnings))
    return found.values()


async def _judge(api: Api, core: Core | None, outcome: Outcome) -> Explanation:
    found, job, pods = Explanation(outcome.subject, WOULD_WAIT, warnings=outcome.warnings), outcome.job, outcome.pods
    waits_as_job = job is not None and is_suspended_by_muster(job)
    found.queue = pods[0].metadata.annotations.get(names.ASSIGNED_QUEUE, "") if pods else ""
    if outcome.job_object and (accepted := accepted_earlier(outcome.job_object.metadata)):
        found.queue = found.queue or accepted.queue
    if outcome.refusal:
        found.state, found.cause, found.code = REFUSED, outcome.refusal, Code.INVALID
        found.warnings = [each for each in found.warnings if outcome.refusal not in each]
    elif outcome.job_object and outcome.job_object.is_suspended:
        found.state = "would be suspended, and not by muster"
    elif outcome.unknown:
        found.state, found.note = "would be accepted", f"its pods cannot be foreseen: {outcome.unknown}"
    elif not pods or (job and job.spec.suspend and not waits_as_job):
        found.state = "would be suspended, and not by muster" if pods else "would make no pods"
    elif not is_gated(pods[0]):
        found.state = f"would not wait for muster, which does not manage namespace {outcome.namespace}"
    elif core is None:
        _add_from_queues(found, await visible_queues(api), pods)
    else:
        _add_verdict(found, core, [job] if job and waits_as_job else pods)
        found.note = "; ".join(filter(None, (found.note, outcome.note)))
    return found


def _add_from_queues(found: Explanation, queues: dict[str, Json], pods: list[k8s.Pod]) -> None:
    """Says what the queues' records alone show, for a caller who may not read the whole cluster."""
    found.state, found.numbers = "would be accepted", usage_of(queues, found.queue, Cause(""))
    found.note = (
        "your rights show only this namespace; an administrator also sees whether it fits, and when, "
        "and whether a booking is in its way"
    )
    asked = {resource for pod in pods for resource in request_of(pod.spec)}
    for budget in spent_budgets(queues, found.queue):
        if unflavored(budget["resource"]) not in asked:
            continue
        if "@" in budget["resource"]:  # Which flavor it would get depends on the nodes.
            found.warnings.append(describe_budget(budget))
        elif budget["whenSpent"] == "wait":
            found.state, found.cause, found.code = WOULD_WAIT, describe_budget(budget), Code.BUDGET_SPENT
            found.remedy = remedy(found.code)
        else:
            found.warnings.append(f"it would be opportunistic: {describe_budget(budget)}")


def _add_verdict(found: Explanation, core: Core, work: list[k8s.Job] | list[k8s.Pod]) -> None:
    waiting = [each.metadata.uid for each in work if not core.is_granted(each.metadata.uid)]
    if not waiting:
        found.state = "would start now"
        return
    core.explain(found, waiting[0])
    found.remedy = remedy(found.code)
    if len(waiting) < len(work):
        found.note = f"{len(work) - len(waiting)} of its {len(work)} pods would start now, and this is for the next"
