"""Tries the head of a lane: admit it, preempt for it, scale up for it, or say why it waits."""

from bisect import bisect_left
from dataclasses import replace

from muster.core.accounts import over_any_max
from muster.core.actions import Announce
from muster.core.asks import enter, hold, take_seats
from muster.core.cluster import Cluster
from muster.core.fairness import FairOrder
from muster.core.fit import Plan, plan, plan_on_empty_cluster, plan_what_fits
from muster.core.gang import MINIMUM
from muster.core.lifecycle import time_the_wait
from muster.core.line import Ask, Lane
from muster.core.neighbours import is_repelled
from muster.core.preemption import try_preemption
from muster.core.reasons import NoRoom, Reason, is_hopeless, may_be_preempted_for
from muster.core.resources import total
from muster.core.starvation import is_unmanaged


def try_lane(cluster: Cluster, order: FairOrder, lane: Lane) -> None:
    ask, ledger = lane.head, cluster.ledger
    if not ask.by_labels and any(is_repelled(ledger, ask.owner.namespace, want.labels) for want in ask.demand.wants):
        cluster.withdraw(ask)
        enter(cluster, ask, by_labels=True)
        return
    demand = replace(ask.demand, avoid=ask.demand.avoid | cluster.collectors.nodes_kept_from(ask))
    result = (
        ledger.blocker(ask.owner, ask.gang.app, ask.request)
        or ledger.resource_quota_blocker(ask.owner.namespace, ask.unborn)
        or cluster.collectors.quota_kept_from(ask)
        or plan(ledger, demand)
    )
    if isinstance(result, dict):
        _grant(cluster, ask, result)
        return
    if ask.name == MINIMUM and ask.gang.spec.estimated and _shrink(cluster, ask):
        return
    reason = result if is_hopeless(result) else _never_fits(cluster, lane) or result
    if may_be_preempted_for(reason) and try_preemption(cluster, ask):
        return
    if isinstance(reason, NoRoom) and cluster.autoscaling and (len(ask.seats) == 1 or not cluster.scaling):
        # Only one gang at a time holds a part and waits for the rest, so two cannot wait for each other.
        _grant(cluster, ask, {} if demand.topology else plan_what_fits(ledger, demand))
        return
    _wait(cluster, order, lane, reason)


def _grant(cluster: Cluster, ask: Ask, result: Plan) -> None:
    hold(cluster, ask.gang, take_seats(cluster, ask, result))
    cluster.charge(ask.gang)


def _never_fits(cluster: Cluster, lane: Lane) -> NoRoom | None:
    if lane.checked_nodes != cluster.nodes_version and not cluster.autoscaling:
        result = plan_on_empty_cluster(cluster.ledger, lane.head.demand)
        lane.never_fits = replace(result, hopeless=True) if isinstance(result, NoRoom) else None
        lane.checked_nodes = cluster.nodes_version
    return lane.never_fits


def _shrink(cluster: Cluster, ask: Ask) -> bool:
    """A size that muster guessed must not stop a job that could run with fewer members."""
    gang, last = ask.gang, ask.gang.spec.groups[-1].name
    fixed = sum(seat.group != last for seat in ask.seats)
    accounts = cluster.ledger.accounts.of(ask.owner)

    def too_many(count: int) -> bool:
        demand = replace(ask.demand, wants=ask.demand.wants[: fixed + count])
        if over_any_max(accounts, total(want.shape.request for want in demand.wants)):
            return True
        return not cluster.autoscaling and isinstance(plan(cluster.ledger, demand, is_unmanaged), NoRoom)

    wanted = len(ask.seats) - fixed
    if not fixed or not too_many(wanted) or too_many(0):
        return False
    gang.shrunk_to = bisect_left(range(wanted), True, key=too_many) - 1
    if founder := gang.founder():
        message = f"only {gang.shrunk_to} of {wanted} {last} pods can ever fit queue {ask.owner.queue} and the nodes"
        cluster.actions.append(Announce(founder, "GangShrunk", f"{message}, so the gang starts with that many"))
    cluster.withdraw(ask)
    cluster.dirty[gang] = None
    return True


def _wait(cluster: Cluster, order: FairOrder, lane: Lane, reason: Reason) -> None:
    ask, collectors = lane.head, cluster.collectors
    leaf = cluster.ledger.accounts.leaf(ask.owner)
    # A lane that is being served is not starving, however old its backlog. Nor is a queue with more than its share.
    starves_at = max(ask.created, lane.served_at) + leaf.properties.starvation_delay
    cluster.wake_at(lane, starves_at)
    if is_hopeless(reason):
        let_go = collectors.stop(ask)
    elif ask in collectors or (cluster.now >= starves_at and not order.lead_over_rivals(leaf)):
        let_go = collectors.collect(ask, reason)
    else:
        let_go = False
    if let_go:
        cluster.line.wake_all()
    for each in lane.asks if reason != lane.reason else [ask]:
        cluster.untold[each.gang] = None
        if each.name == MINIMUM:
            time_the_wait(cluster, each.gang, reason)
    cluster.line.put_to_sleep(lane, reason)
