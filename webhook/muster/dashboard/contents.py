"""All that one viewer may see at one moment. Each index is made when a page first needs it."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from muster.dashboard.search import Search, searchable
from muster.kube.client import Json
from muster.views.queues import flags
from muster.views.work import Row

_SEARCHES_KEPT = 256


@dataclass(frozen=True)
class Contents:
    rows: list[Row]
    read_queues: Callable[[], list[Json]] = list
    read_preemptions: Callable[[], list[Json]] = list
    _found: dict[str, list[Row]] = field(default_factory=dict)

    @cached_property
    def queues(self) -> list[Json]:
        return self.read_queues()

    @cached_property
    def flags(self) -> dict[str, list[str]]:
        return {each["path"]: flags(each) for each in self.queues}

    @cached_property
    def preemptions(self) -> list[Json]:
        """An Event does not say whose job its victim was, so that is looked up."""
        found = self.read_preemptions()
        for each in found:
            titles = [each["victimJob"]] if each["victimJob"] else [f"gang/{each['victim']}", f"pod/{each['victim']}"]
            row = next(filter(None, (self.job(f"{each['namespace']}/{title}") for title in titles)), None)
            each |= {"user": row.user if row else None, "address": row.id if row else None}
        return found

    @cached_property
    def by_user(self) -> dict[str, list[Row]]:
        found = defaultdict(list)
        for row in self.rows:
            found[row.user].append(row)
        return found

    @cached_property
    def _by_id(self) -> dict[str, Row]:
        return {row.id: row for row in self.rows}

    @cached_property
    def _texts(self) -> list[str]:
        return [_text_of(row) for row in self.rows]

    def job(self, address: str) -> Row | None:
        """Finds a job by NAMESPACE/KIND/NAME/UID, or the latest one of its name by NAMESPACE/KIND/NAME."""
        latest = self._by_id.get(address.rpartition("/")[0])
        return latest if latest and address == address_of(latest) else self._by_id.get(address)

    def found_by(self, search: Search) -> list[Row]:
        if not search.text:
            return self.rows
        if search.text not in self._found:
            if len(self._found) >= _SEARCHES_KEPT:
                self._found.clear()
            rows = search.among(self.rows, self._texts) if search.words else self.rows
            self._found[search.text] = [row for row in rows if search.allows(row.namespace, row.queue, row.user)]
        return self._found[search.text]


def address_of(row: Row) -> str:
    """Returns an address that stays with this job, also when it has ended and another has taken its name."""
    return "/".join(filter(None, (row.namespace, row.kind, row.name, row.uid)))


def _text_of(row: Row) -> str:
    states = [row.phase, row.state, "waiting" if row.waits else "", "reserved" if row.reserved else ""]
    names = [f"{row.namespace}/{row.name}", f"{row.namespace}/{row.kind}/{row.name}", row.gang, row.aliases]
    return searchable(*names, row.queue, row.user, *states, "preempted" if row.preemptions else "", row.size)
