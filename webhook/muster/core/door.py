"""The one door to the core, for the reconciler, `explain`, the simulator and the tests alike."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence

from muster.core import inspection, intake, loop, restart, results
from muster.core.explain import limits, naming, nodes, plans, waiting
from muster.core.gangs import growth
from muster.core.gangs.retention import tidy
from muster.core.state.agenda import Change
from muster.core.state.whole import State
from muster.core.values import facts
from muster.core.values.actions import Charge, Decision, Result
from muster.core.values.constraints import Node, selects
from muster.core.values.explanation import Explanation, Viewer
from muster.core.values.model import Job, Key, Phase, Placeholder, Pod
from muster.core.values.overview import BookingView, LimitView, NodeView, ReservationView
from muster.core.values.queues import Tree
from muster.core.values.reasons import OverMax
from muster.core.values.records import GangRecord, QueueRecord
from muster.core.values.resources import Amounts
from muster.core.values.timing import HistoryRecord
from muster.core.values.views import Audit, Contents


class Core:
    """Call `observe` with every fact, `recover` once, then `decide` after each fact or result and at `next_timer`."""

    def __init__(self, *, autoscaling: bool = False) -> None:
        self._state = State(autoscaling=autoscaling)

    def observe(self, fact: facts.Fact) -> bool:
        """Takes in a fact. Returns False if the core knew the fact already."""
        state = self._state
        match fact:
            case Pod():
                return intake.put_pod(state, fact)
            case facts.PodGone(uid, last):
                intake.remove_pod(state, uid, last)
            case Placeholder():
                state.gang(fact.gang).see_placeholder(fact)
            case facts.PlaceholderGone(placeholder):
                intake.remove_placeholder(state, placeholder)
            case Job():
                return intake.set_job(state, fact.uid, fact)
            case facts.JobGone(uid):
                return intake.set_job(state, uid, None)
            case facts.WorkloadScaled():
                return state.cluster.set_workload(*fact)
            case facts.WorkloadAccepted():
                return state.cluster.set_accepted(*fact)
            case Node():
                return intake.set_node(state, fact.name, fact)
            case facts.NodeGone(name):
                return intake.set_node(state, name, None)
            case facts.PodsListed(uids):
                intake.forget_unlisted(state, uids)
            case facts.NamespaceSeen(name, namespace):
                intake.set_namespace(state, name, namespace)
            case facts.BudgetSeen():
                state.cluster.set_budget(*fact)
            case facts.ResourceQuotaSeen():
                state.cluster.set_resource_quota(*fact)
            case facts.BudgetSpent():
                state.spending.report(fact)
                state.agenda.spending.due[fact.queue] = None
            case Tree():
                intake.set_tree(state, fact)
            case _:
                raise TypeError(f"a {type(fact).__name__} is not a fact")
        return True

    def recover(
        self,
        gangs: Mapping[Key, GangRecord],
        queues: Iterable[QueueRecord],
        now: float,
        history: HistoryRecord | None = None,
        last_led: float | None = None,
    ) -> None:
        """Rebuilds the gangs. Repairs get back the time since `last_led`, when a leader was last known to work."""
        self._state.history.restore(history or HistoryRecord())
        restart.recover(self._state, gangs, queues, now, now if last_led is None else min(last_led, now))

    def decide(self, now: float, stopwatch: Callable[[], float] | None = None) -> Decision:
        """Returns what to do. If the stopwatch shows the time budget spent, `next_timer` is due at once."""
        return loop.decide(self._state, now, stopwatch)

    def report(self, result: Result, now: float) -> None:
        results.take_result(self._state, result, now)

    def ask_to_grow(self, uid: str, request: Amounts, now: float, *, is_dry_run: bool = False) -> OverMax | None:
        """Charges a running pod for a larger request at once, or returns the max that forbids it."""
        return growth.ask_to_grow(self._state, uid, request, now, is_dry_run=is_dry_run)

    def next_timer(self) -> float | None:
        return self._state.now if self._state.is_unfinished else self._state.agenda.next_timer()

    def set_aside(self) -> int:
        """Returns how many gangs and lone pods are set aside after an error."""
        return len(self._state.aside)

    def explain(self, explanation: Explanation, uid: str, viewer: Viewer | None = None) -> None:
        """Adds to the explanation what the core knows about the pod or Job, as of the last decision."""
        viewer, gang = viewer or Viewer(), self._state.gang_of.get(uid)
        if gang and viewer.sees(gang.key.namespace):
            waiting.elaborate(explanation, self._state, gang, uid, viewer)

    def find_waiting(self, namespace: str, kinds: Sequence[str], name: str) -> tuple[str, str] | None:
        """Returns the kind of the waiting work that has this name, and a UID for `explain`."""
        return naming.find_waiting(self._state, namespace, kinds, name)

    def is_granted(self, uid: str) -> bool:
        """Whether the pod or Job has its room, or has been promised it."""
        gang = self._state.gang_of.get(uid)
        if gang and (member := gang.members.all.get(uid)):
            return member.is_admitted or gang.seats.find(uid) is not None
        return gang is not None and gang.phase in (Phase.PREEMPTING, Phase.RESERVING, Phase.RUNNING)

    def is_opportunistic(self, uid: str) -> bool:
        """Whether the pod or Job has its room as opportunistic work."""
        return uid in self._state.gang_of and self._state.gang_of[uid].is_opportunistic

    def time_limit(self, namespace: str, uid: str) -> LimitView | None:
        """Returns the time limit of a pod, a Job or an operator's object, if that has work that waits or runs."""
        return limits.limit_view(self._state, namespace, uid)

    def wake_all(self) -> None:
        """Makes the next decision look at everything. Tests use it to show that no wake-up was missed."""
        self._state.agenda.note(Change.TREE_CHANGED)

    def tidy(self) -> None:
        """Frees the memory that a decision would free. A standby needs this, because it never decides."""
        tidy(self._state)

    def pod(self, uid: str) -> Pod | None:
        """Returns the pod as it was last observed, if it is managed and has not ended."""
        return self._state.cluster.pods.get(uid)

    def job(self, uid: str) -> Job | None:
        return self._state.cluster.jobs.get(uid)

    def disruption_budget_of(self, pod: Pod) -> str | None:
        """Returns the name of a PodDisruptionBudget that selects the pod."""
        budgets = self._state.cluster.budgets.get(pod.namespace, {})
        return next((name for name, budget in budgets.items() if selects(budget.selector, pod.labels)), None)

    def may_hold_room(self, uid: str, recorded: Container[Key]) -> bool:
        """Whether the pod's gang has a placeholder or is among the `recorded` gangs. Call it before `recover`."""
        gang = self._state.gang_of.get(uid)
        return gang is not None and (bool(gang.placeholders.seen) or gang.key in recorded)

    def charges(self) -> Iterator[Charge]:
        """Yields all that is charged right after `recover`. Each later `Decision` lists the changes."""
        for name, claim in self._state.ledger.claims.items():
            if claim.owner and not claim.promised:
                pod = self._state.cluster.pods.get(name)
                yield Charge(claim.owner, claim.charged, pod.counted_since if pod else None, claim.planned)

    def queues_of(self, namespace: str) -> set[str]:
        """Returns the leaf queues in which the namespace has work waiting."""
        return {lane.queue for lane in self._state.backlog.lanes.values() if lane.head.owner.namespace == namespace}

    def bookings(self, viewer: Viewer | None = None) -> list[BookingView]:
        """Returns the bookings that are not over, soonest first, as of the last decision."""
        return list(plans.booking_views(self._state, viewer or Viewer()))

    def reservations(self, viewer: Viewer | None = None) -> list[ReservationView]:
        return list(plans.reservation_views(self._state, viewer or Viewer()))

    def nodes(self, viewer: Viewer | None = None) -> list[NodeView]:
        return list(nodes.node_views(self._state, viewer or Viewer()))

    def audit(self) -> Audit:
        ledger = self._state.ledger
        bound = {name: claim.node for name, claim in ledger.claims.items() if claim.node and not claim.planned}
        return Audit(inspection.miscounted(ledger), bound, {name for name, room in ledger.rooms.items() if room.node})

    def contents(self) -> Contents:
        return inspection.contents(self._state)
