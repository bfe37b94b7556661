"""Keeps the parts of muster's webhook configurations that the manifests cannot have. Every replica does the same."""

import json
import secrets

from muster import names
from muster.catalog.directory import Directory
from muster.catalog.limited import limited_namespaces, limited_queues
from muster.catalog.question_key import CONFIGURATION, HOOK, KEY_BYTES, ROUTE, key_in
from muster.kube.client import Api, Json, path

_SIBLING, _SIBLINGS_ROUTE = "pods.muster.sh", "/mutate"
_SETTINGS = {
    "name": HOOK,
    "admissionReviewVersions": ["v1"],
    "sideEffects": "None",
    "failurePolicy": "Ignore",  # With Fail, the API server would show the caller the URL that it could not reach.
    "timeoutSeconds": 15,
    "rules": [{"apiGroups": ["muster.sh"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["questions"]}],
}
_VALIDATING = path("validatingwebhookconfigurations", name=names.WEBHOOK_CONFIGURATION)
_GROWTH_HOOK, _UNDER_A_MAX = "limited-growth.muster.sh", "is-under-a-max"
_LONGEST_EXPRESSION = 60_000  # The API server takes 100,000 characters.


class HookKeeper:
    def __init__(self, api: Api, directory: Directory) -> None:
        self._api, self._directory = api, directory
        self.key = secrets.token_hex(KEY_BYTES)  # The first replica to store its key sets it for all.

    async def keep(self) -> None:
        await self._keep_question_hook()
        if self._directory.queues.settled.is_set() and self._directory.namespaces.synced.is_set():
            await self._keep_growth_condition()

    async def _keep_growth_condition(self) -> None:
        """Tells the API server where a max applies, so that other pods can grow while muster is down."""
        condition = {"name": _UNDER_A_MAX, "expression": _under_a_max(self._directory)}
        for hook in (await self._api.get(_VALIDATING)).get("webhooks", ()):
            if hook["name"] == _GROWTH_HOOK and condition not in hook.get("matchConditions", ()):
                await self._api.patch(
                    _VALIDATING, {"webhooks": [{"name": _GROWTH_HOOK, "matchConditions": [condition]}]}
                )

    async def _keep_question_hook(self) -> None:
        """Takes the stored key, and stores the webhook if it is missing or no longer goes where the others do."""
        configuration = await self._api.get(CONFIGURATION)
        self.key = key_in(configuration) or self.key
        clients = {hook["name"]: hook["clientConfig"] for hook in configuration.get("webhooks", ())}
        if _SIBLING not in clients:
            return
        wanted, stored = self._address_beside(clients[_SIBLING]), clients.get(HOOK, {})
        if any(stored.get(field) != value for field, value in wanted.items()):
            version = {"resourceVersion": configuration["metadata"]["resourceVersion"]}
            hook = _SETTINGS | {"clientConfig": wanted}
            await self._api.patch(CONFIGURATION, {"metadata": version, "webhooks": [hook]})

    def _address_beside(self, sibling: Json) -> Json:
        route = f"{ROUTE}/{self.key}"
        if url := sibling.get("url"):
            return {"url": url.removesuffix(_SIBLINGS_ROUTE) + route, "service": None}
        return {"url": None, "service": sibling["service"] | {"path": route}}


def _under_a_max(directory: Directory) -> str:
    """Returns a CEL expression on a pod. Where the lists are too long for one, it holds for every pod."""
    prefixes = json.dumps([f"{queue}." for queue in limited_queues(directory)])
    queue = f"object.metadata.?annotations[?'{names.ASSIGNED_QUEUE}'].orValue('') + '.'"
    in_a_namespace = f"request.namespace in {json.dumps(limited_namespaces(directory))}"
    expression = f"{in_a_namespace} || {prefixes}.exists(prefix, ({queue}).startsWith(string(prefix)))"
    return expression if len(expression) <= _LONGEST_EXPRESSION else "true"
