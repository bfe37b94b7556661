"""Adds the webhook for questions to muster's configuration. The manifests cannot, since its path is a secret."""

import secrets

from muster.catalog.question_key import CONFIGURATION, HOOK, KEY_BYTES, ROUTE, key_in
from muster.kube.client import Api, Json

_SIBLING, _SIBLINGS_ROUTE = "pods.muster.sh", "/mutate"
_SETTINGS = {
    "name": HOOK,
    "admissionReviewVersions": ["v1"],
    "sideEffects": "None",
    "failurePolicy": "Ignore",  # With Fail, the API server would show the caller the URL that it could not reach.
    "timeoutSeconds": 15,
    "rules": [{"apiGroups": ["muster.sh"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["questions"]}],
}


class QuestionHook:
    def __init__(self, api: Api) -> None:
        self._api = api
        self.key = secrets.token_hex(KEY_BYTES)  # The first replica to store its key sets it for all.

    async def keep(self) -> None:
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
