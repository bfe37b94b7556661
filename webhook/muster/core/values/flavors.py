"""Kinds of hardware, as the queue file names them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from muster.core.values.constraints import NO_LABELS, Labels, NodeTerm, Requirement, Selector, Shape, Toleration
from muster.core.values.resources import FrozenMap


@dataclass(frozen=True, slots=True)
class Flavor:
    name: str
    selector: FrozenMap[str] = NO_LABELS
    tolerations: tuple[Toleration, ...] = ()


class Pinning(NamedTuple):
    """What a member gets as it is released, so that kube-scheduler cannot move it to another flavor."""

    flavor: str
    selector: FrozenMap[str]
    tolerations: tuple[Toleration, ...]
    excluded: Selector  # Earlier flavors, whose nodes the selector alone would match too.

    def applied_to(self, shape: Shape) -> Shape:
        nodes = shape.nodes.restricted_to((NodeTerm(equalities(self.selector) + self.excluded),))
        return replace(shape, nodes=replace(nodes, tolerations=nodes.tolerations + self.tolerations))


def equalities(labels: Labels) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


def flavor_of(flavors: Iterable[Flavor], labels: Labels) -> str:
    return next((each.name for each in flavors if each.selector.items() <= labels.items()), "")
