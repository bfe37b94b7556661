"""Limits on how complex a pod and a gang may be. Within them, the cost of a plan depends on its seats and nodes."""

from collections.abc import Mapping

from muster.core.values.constraints import Shape

MAX_RESOURCES, MAX_RULES, MAX_VALUES, MAX_PORTS = 64, 256, 10_000, 1024  # Of one pod.
MAX_SIZES, MAX_KINDS, MAX_ENTRIES = 64, 2000, 1_000_000  # Of a gang's minimum.


def excess(**counts: tuple[int, int]) -> str:
    """Returns a message for the first count over its limit, or "". Each keyword names what is counted."""
    over = ((what, count, most) for what, (count, most) in counts.items() if count > most)
    return next((f"it has {n} {what.replace('_', ' ')}, and the limit is {most}" for what, n, most in over), "")


def gang_excess(kinds: Mapping[Shape, int]) -> str:
    """Returns the limit that the gang exceeds, or "". Rules count once per member, as placeholders copy them."""
    return excess(
        sizes_of_member=(len({shape.request for shape in kinds}), MAX_SIZES),
        kinds_of_member=(len(kinds), MAX_KINDS),
        scheduling_rules_and_values_in_all_its_members=(sum(_entries(s) * n for s, n in kinds.items()), MAX_ENTRIES),
    )


def _entries(shape: Shape) -> int:
    pod_terms = (*shape.affinity, *shape.anti_affinity, *(spread.term for spread in shape.spread))
    selectors = [term.labels + term.fields for terms in (shape.nodes.terms, *shape.nodes.also) for term in terms]
    selectors += [term.selector + (term.namespace_selector or ()) for term in pod_terms]
    listed = sum(max(len(each.values), 1) for selector in selectors for each in selector)
    return listed + sum(1 + len(term.namespaces) for term in pod_terms) + len(shape.nodes.tolerations + shape.ports)
