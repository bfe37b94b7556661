"""Asks the API server whether a user has a right, and remembers its answers for a while."""

import time

import msgspec

from muster.kube.client import Api, Json, path

_YES_LASTS, _NO_LASTS, _ANSWERS_KEPT = 60.0, 2.0, 4096


class AccessReviews:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._answers: dict[bytes, tuple[bool, float]] = {}  # Each with the time until which it holds.

    async def may(self, user: Json, attributes: Json) -> bool:
        """`user` is the userInfo of an admission request, and `attributes` a review's resourceAttributes."""
        spec = {"user": user.get("username"), **{field: user.get(field) for field in ("uid", "groups", "extra")}}
        spec["resourceAttributes"] = attributes
        key, now = msgspec.json.encode(spec), time.monotonic()
        is_allowed, until = self._answers.get(key, (False, 0))
        if now >= until:
            url = path("authorization.k8s.io/v1/subjectaccessreviews")
            answer = await self._api.once("POST", url, {"spec": spec}, timeout=5)
            is_allowed = bool(msgspec.json.decode(answer, type=Json)["status"]["allowed"])
            if len(self._answers) >= _ANSWERS_KEPT:
                self._answers.clear()
            self._answers[key] = is_allowed, now + (_YES_LASTS if is_allowed else _NO_LASTS)
        return is_allowed
