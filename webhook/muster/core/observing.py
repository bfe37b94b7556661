"""For namespaces that muster only observes: reports which work would have waited, had all of it been managed."""

from muster.core.quota.accounts import Account
from muster.core.room.demand import Demand, Want
from muster.core.room.fit import plan
from muster.core.state.observed import Trial
from muster.core.state.whole import State
from muster.core.values.actions import Announce
from muster.core.values.events import EventReason
from muster.core.values.model import GangSpec, Pod, age
from muster.core.values.reasons import PAUSED, NoRoom, Reason
from muster.core.values.resources import Resources, add, on_flavor, total


def judge_observed(state: State, *, quietly: bool = False) -> None:
    observed = state.observed
    if not observed.new:
        return
    trials, observed.new = [observed.trials[key] for key in observed.new], {}
    for trial in sorted(trials, key=lambda trial: min(map(age, trial.pods.values()))):
        pod = min(trial.pods.values(), key=lambda pod: (not (pod.observed and pod.observed.spec), age(pod)))
        assert pod.observed
        trial.is_judged, trial.app = True, pod.observed.app or pod.uid
        trial.reason = _why_it_would_wait(state, trial, pod, plans=not quietly and not state.time_budget.is_over())
        if trial.reason and not quietly:
            state.do(Announce(pod, EventReason.WOULD_WAIT, f"in queue {pod.observed.owner.queue}: {trial.reason}"))


def _why_it_would_wait(state: State, trial: Trial, pod: Pod, *, plans: bool) -> Reason | None:
    assert pod.observed
    ledger, owner, spec = state.ledger, pod.observed.owner, pod.observed.spec or GangSpec(())
    if ledger.accounts.leaf(owner).properties.paused:
        return PAUSED
    wants = [Want(group.shape or pod.shape, pod.labels) for group in spec.groups for _ in range(group.minimum)]
    wants = wants or [Want(pod.shape, pod.labels)]
    request = total(want.shape.charge for want in wants)
    flavors = ledger.flavors_for(wants[-1].shape) if ledger.flavors.all else ()
    answers = {each: _quota(state, trial, pod, each) for each in (on_flavor(request, name) for name in flavors or [""])}
    if not (allowed := next((each for each, reason in answers.items() if not reason), None)):
        return next(iter(answers.values()))
    if plans and (wants[1:] or not pod.node):
        with ledger.what_if():
            for uid in trial.pods:
                ledger.put(uid, None)
            if isinstance(result := plan(ledger, Demand(pod.namespace, wants, spec.topology)), NoRoom):
                return result
    trial.accounts, trial.request = ledger.accounts.of(owner), allowed
    state.observed.charge(trial, 1)
    return None


def _quota(state: State, trial: Trial, pod: Pod, request: Resources) -> Reason | None:
    assert pod.observed
    for account in (each for each in state.ledger.accounts.of(pod.observed.owner) if each.max or each.max_applications):
        key, used = (account.path, account.holder), account.used.copy()
        add(used, state.observed.would_use.get(key, {}))
        apps = account.applications
        if key in state.observed.would_run:
            apps = apps + state.observed.would_run[key]
        both = Account(account.path, account.holder, account.max, account.max_applications, used, apps)
        if reason := both.over_quota(request, trial.app):
            return reason
    return None
