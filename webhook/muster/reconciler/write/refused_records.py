"""Notes the kinds of record that the reconciler may not write, so that their readers can be told that they are old."""

import re
import time

from muster.kube.client import ApiError

_RECORD = re.compile(r"/apis/muster\.sh/[^/]+/(?:namespaces/([^/]+)/)?([^/]+)")
_LASTING_AFTER = 2.0  # An API server that has just started refuses everyone for a moment.


class RefusedRecords:
    def __init__(self) -> None:
        self._since: dict[str, float] = {}  # By the resource's plural.

    def note(self, url: str, error: ApiError | None) -> None:
        """Takes the outcome of any write."""
        if not (found := _RECORD.match(url)):
            return
        namespace, resource = found.groups()
        if error is None:
            self._since.pop(resource, None)
        elif error.status in (400, 403, 422) and (not namespace or "is forbidden: User " in error.message):
            # One tenant's quota or policy must not mark everybody's records as old, so there only RBAC counts.
            self._since.setdefault(resource, time.monotonic())

    def lasting(self) -> str:
        """Returns the resources, with commas. Every user may read this, so it names no record."""
        return ", ".join(sorted(name for name, at in self._since.items() if time.monotonic() > at + _LASTING_AFTER))
