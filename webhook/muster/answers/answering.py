"""Answers one question. This runs in a copy of the leader, so nothing that it decides is carried out."""

from muster.answers import unsubmitted
from muster.core.door import Core
from muster.core.values.explanation import WAITS, Explanation, Viewer
from muster.dialects.marks import Invalid
from muster.dialects.questions import Answer, Asked, Grow, Limit, Nodes, Plans, WhatIf, WhyWaiting
from muster.reconciler.read.facts import Facts


def answer(facts: Facts, asked: Asked, viewer: Viewer, now: float) -> Answer:
    core, question = facts.core, asked.question
    assert not isinstance(question, Grow)
    core.decide(now)  # The leader may have facts that it has not decided on yet.
    match question:
        case WhyWaiting():
            return Answer(now=now, explanations=_why_waiting(core, asked.namespace, question, viewer))
        case WhatIf():
            try:
                return Answer(now=now, explanations=unsubmitted.foresee(facts, asked, question, viewer, now))
            except Invalid as error:
                return Answer(str(error))
        case Nodes():
            return Answer(now=now, nodes=core.nodes(viewer))
        case Plans():
            return Answer(now=now, reservations=core.reservations(viewer), bookings=core.bookings(viewer))
        case Limit(uid):
            return Answer(now=now, limit=core.time_limit(asked.namespace, uid))


def _why_waiting(core: Core, namespace: str, question: WhyWaiting, viewer: Viewer) -> list[Explanation]:
    """Returns no explanation if the leader knows of no such work that waits."""
    found = ("", question.uid) if question.uid else core.find_waiting(namespace, question.kinds, question.name)
    if not found:
        return []
    kind, uid = found
    explanation = Explanation(f"{kind} {namespace}/{question.name}", WAITS)
    core.explain(explanation, uid, viewer)
    return [explanation] if explanation.cause else []
