"""The work of namespaces that muster only observes. It shows in queues, and counts against no limit."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from muster.core.quota.accounts import Account
from muster.core.state.agenda import Change
from muster.core.state.shared import SharedState
from muster.core.values.indexes import add_under
from muster.core.values.model import Key, Owner, Pod
from muster.core.values.queues import lineage
from muster.core.values.reasons import Reason
from muster.core.values.resources import Resources, Tally, add, on_flavor, tally


@dataclass(slots=True)
class Trial:
    """One observed gang or lone pod, and what muster would have done with it."""

    pods: dict[str, Pod] = field(default_factory=dict)
    is_judged: bool = False
    reason: Reason | None = None  # Why it would have waited.
    accounts: tuple[Account, ...] = ()  # The accounts that it would have been charged to.
    request: Resources | None = None
    app: str = ""


class Observed:
    def __init__(self, shared: SharedState) -> None:
        self.shown: dict[str, Tally] = {}  # The observed usage in or below each queue.
        self.trials: dict[Key, Trial] = {}
        self.new: dict[Key, None] = {}
        self.would_use: dict[tuple[str, str], Tally] = defaultdict(tally)  # By account.
        self.would_run: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)  # Applications, by account.
        self._pods: dict[str, tuple[Pod, Resources]] = {}  # Each pod with its charge, by UID.
        self._shared = shared

    def put(self, uid: str, pod: Pod | None) -> bool:
        """Sets or, with None, removes an observed pod. Returns whether that changed anything."""
        if not (pod or self._pods):
            return False
        before, ledger = self._pods.get(uid), self._shared.ledger
        after = (pod, on_flavor(pod.shape.plain_charge, ledger.flavor_at(pod.node))) if pod else None
        if before == after:
            return False
        if before:
            key = self._show(*self._pods.pop(uid), -1)
            del self.trials[key].pods[uid]
        if after:
            self._pods[uid] = after
            new_key = self._show(*after, 1)
            trial = self.trials.setdefault(new_key, Trial())
            trial.pods[uid] = after[0]
            if not trial.is_judged:
                self.new[new_key] = None
        if before and not self.trials[key].pods:
            self.charge(self.trials.pop(key), -1)
            self.new.pop(key, None)
        return True

    def charge(self, trial: Trial, sign: int) -> None:
        for key in ((account.path, account.holder) for account in trial.accounts):
            add(self.would_use[key], trial.request or {}, sign)
            self.would_run[key] += Counter({trial.app: sign})
            if not self.would_run[key]:
                del self.would_use[key], self.would_run[key]

    def _show(self, pod: Pod, charge: Resources, sign: int) -> Key:
        """Adds the pod's charge to its queues, or subtracts it. Returns the key of the pod's trial."""
        assert pod.observed
        owner = pod.observed.owner
        self._shared.ledger.accounts.of(owner)  # This creates the queue if it is new.
        self._shared.agenda.note(Change.QUEUE_CHANGED, owner.queue)
        for path in lineage(owner.queue):
            add_under(self.shown, path, charge, sign)
        return Key(pod.namespace, pod.observed.gang or pod.uid)

    def owners(self) -> set[Owner]:
        return {pod.observed.owner for pod, _ in self._pods.values() if pod.observed}
