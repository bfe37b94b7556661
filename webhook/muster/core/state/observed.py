"""The work of namespaces that muster only observes. It shows in queues, and counts against no limit."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from muster.core.quota.accounts import Account
from muster.core.state.agenda import Change
from muster.core.state.shared import SharedState
from muster.core.values.model import Key, Owner, Pod
from muster.core.values.queues import lineage
from muster.core.values.reasons import Reason
from muster.core.values.resources import Resources, Tally, add, on_flavor, tally


class _Entry(NamedTuple):
    pod: Pod
    charge: Resources


@dataclass(slots=True)
class Trial:
    """One gang or lone pod, and what would have become of it."""

    pods: dict[str, Pod] = field(default_factory=dict)
    is_judged: bool = False
    reason: Reason | None = None  # For which it would have waited.
    accounts: tuple[Account, ...] = ()  # In which it would have been charged.
    request: Resources | None = None
    app: str = ""


class Observed:
    def __init__(self, shared: SharedState) -> None:
        self.shown: dict[str, Tally] = {}  # By queue, and again each ancestor.
        self.trials: dict[Key, Trial] = {}
        self.new: dict[Key, None] = {}
        self.would_use: dict[tuple[str, str], Tally] = defaultdict(tally)  # By account.
        self.would_run: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)  # Applications.
        self._entries: dict[str, _Entry] = {}
        self._shared = shared

    def put(self, uid: str, pod: Pod | None) -> bool:
        """Returns whether that was news."""
        if not (pod or self._entries):
            return False
        before, ledger = self._entries.get(uid), self._shared.ledger
        after = _Entry(pod, on_flavor(pod.shape.plain_charge, ledger.flavor_at(pod.node))) if pod else None
        if before == after:
            return False
        if before:
            self._show(self._entries.pop(uid), -1)
            del self.trials[_key(before.pod)].pods[uid]
        if after:
            self._entries[uid] = after
            self._show(after, 1)
            trial = self.trials.setdefault(_key(after.pod), Trial())
            trial.pods[uid] = after.pod
            if not trial.is_judged:
                self.new[_key(after.pod)] = None
        if before and not self.trials[key := _key(before.pod)].pods:
            self.charge(self.trials.pop(key), -1)
            self.new.pop(key, None)
        return True

    def charge(self, trial: Trial, sign: int) -> None:
        for key in ((account.path, account.holder) for account in trial.accounts):
            add(self.would_use[key], trial.request or {}, sign)
            self.would_run[key] += Counter({trial.app: sign})
            if not self.would_run[key]:
                del self.would_use[key], self.would_run[key]

    def _show(self, entry: _Entry, sign: int) -> None:
        assert entry.pod.observed
        owner = entry.pod.observed.owner
        self._shared.ledger.accounts.of(owner)
        self._shared.agenda.note(Change.QUEUE_CHANGED, owner.queue)
        for path in lineage(owner.queue):
            add(self.shown.setdefault(path, tally()), entry.charge, sign)
            if not any(self.shown[path].values()):
                del self.shown[path]

    def owners(self) -> set[Owner]:
        return {each.pod.observed.owner for each in self._entries.values() if each.pod.observed}


def _key(pod: Pod) -> Key:
    assert pod.observed
    return Key(pod.namespace, pod.observed.gang or pod.uid)
