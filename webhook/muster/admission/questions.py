"""Answers the dry run of a Question, by patching the leader's answer into it."""

import msgspec

from muster.admission.context import Context
from muster.admission.review import Request, Verdict
from muster.dialects.marks import Invalid
from muster.dialects.questions import Question
from muster.kube.objects import Object


class _Asking(Object, frozen=True):
    question: str = ""


async def answer(context: Context, request: Request) -> Verdict:
    assert context.leader
    if not request.dry_run:  # An admission policy refuses it.
        return Verdict()
    try:
        question = msgspec.json.decode(request.read(_Asking).question, type=Question)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Invalid(f"the question cannot be read, so your muster may be of another version: {error}") from None
    verdict = Verdict()
    verdict.put("/answer", (await context.leader.ask(request, question)).decode())
    verdict.put("/question", "")  # The caller has no use for it, and it may be large.
    return verdict
