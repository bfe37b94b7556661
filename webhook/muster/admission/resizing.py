"""Judges the growth of a pod in place. Only growth under a max needs the leader, or needs muster to be up at all."""

from muster import names
from muster.admission.context import Context
from muster.admission.review import Request, Verdict
from muster.catalog.limited import RESIZABLE, is_under_a_max
from muster.dialects.questions import NO_LEADER, Answer, Grow
from muster.kube import objects as k8s
from muster.kube.shapes import request_of


async def judge(context: Context, request: Request) -> Verdict:
    pod, old = request.read(k8s.Pod), request.read(k8s.Pod, old=True)
    wanted, before = request_of(pod.spec), request_of(old.spec)
    larger = {name: wanted[name] for name in RESIZABLE if wanted.get(name, 0) > before.get(name, 0)}
    if not larger or pod.has_ended:
        return Verdict()
    question = Grow(pod.metadata.uid, larger, request.dry_run)
    answer = await context.leader.answer(request, question) if context.leader else Answer(NO_LEADER)
    if answer.refusal:
        return Verdict(f"the pod cannot grow: it {answer.refusal}")
    queue = pod.metadata.annotations.get(names.ASSIGNED_QUEUE, "")
    if answer.problem and is_under_a_max(context.directory, request.namespace, queue):
        return Verdict(f"the pod cannot grow now: a max applies to queue {queue}, and {answer.problem}")
    return Verdict()
