"""Asks the leader, by the dry run of a Question. The API server checks who asks, and the webhook passes it on."""

import msgspec

from muster import names
from muster.dialects.questions import RESOURCE, Answer, Question
from muster.kube.client import Api, ApiError, path
from muster.views.lookup import CannotDo, check_namespace
from muster.views.rights import role_to_ask_for


class NoAnswer(CannotDo):
    pass


class _Answered(msgspec.Struct):
    answer: str = ""


async def ask(api: Api, question: Question, namespace: str = "") -> Answer:
    """Asks in that namespace, or else in the caller's. Raises `NoAnswer`, with the cause, if there is no answer."""
    body = {"apiVersion": names.API_VERSION, "kind": "Question", "metadata": {"name": "question"}}
    url, text = path(RESOURCE, namespace or api.namespace), msgspec.json.encode(question).decode()
    try:
        created = await api.once("POST", url, body | {"question": text}, params={"dryRun": "All"})
    except ApiError as error:
        if error.status == 401:
            raise
        if error.status == 404:
            await check_namespace(api)
        raise NoAnswer(_why_not(error)) from None
    if not (text := msgspec.json.decode(created, type=_Answered).answer):
        raise NoAnswer("muster's webhook does not answer")
    answer = msgspec.json.decode(text, type=Answer)
    if answer.problem:
        raise NoAnswer(answer.problem)
    return answer


def _why_not(error: ApiError) -> str:
    if advice := role_to_ask_for(error):
        return f"you may not create questions.muster.sh; {advice}"
    if error.status == 404:
        return "muster is not installed in this cluster, or is an older release that takes no questions"
    return f"the cluster refused the question: {error.message.rpartition('denied the request: ')[2]}"
