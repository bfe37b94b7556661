"""Where many lanes sleep for the same thing, only the first in fair order is woken, and after its turn the next.

A crowd keeps its order from one decision to the next, so a call costs the branches that have moved since the last.
"""

from muster.core.state.lane_tree import LaneTree
from muster.core.state.past_usage import RESOLUTION
from muster.core.state.whole import State
from muster.core.turns.fairness import FairOrder

MANY_LANES = 50


def is_crowded(state: State) -> bool:
    return len(state.backlog.lanes) > MANY_LANES


def order_of(state: State, crowd: LaneTree) -> FairOrder:
    terms = state.ledger.accounts, state.cluster.version
    if crowd.order is None or crowd.order[0] != terms or state.now > crowd.order[1]:
        until = state.now + RESOLUTION * state.past.shortest_half_life
        crowd.order = terms, until, FairOrder(state.ledger, state.backlog, state.past, state.now, crowd)
    order: FairOrder = crowd.order[2]
    order.now = state.now
    return order
