"""Compares the queue file's limits, guarantees and budgets with what the nodes have."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator

from muster.core.values.queues import ROOT, QueueSpec, Tree, parent_of
from muster.core.values.resources import Amounts, FrozenMap, on_flavor, show_roughly, total, unflavored
from muster.dialects.questions import Nodes
from muster.dialects.queue_file.reader import suggestion
from muster.doctor.finding import Finding, Level, some
from muster.doctor.limits import may_get_nodes
from muster.kube.client import Api
from muster.settings import Settings
from muster.views.in_force import tree_in_force
from muster.views.questions import NoAnswer, ask


async def queues_against_nodes(api: Api, _: Settings) -> AsyncIterator[Finding]:
    tree, found = await tree_in_force(api), []
    if any(any(_resources_named(spec)) for spec in tree.queues.values()):
        try:
            nodes = (await ask(api, Nodes())).nodes
        except NoAnswer as error:
            yield Finding(Level.WARNING, f"the nodes were not checked: {error}", "run this again once it answers")
            return
        capacity = total(on_flavor(FrozenMap(node.allocatable), node.flavor) for node in nodes)
        found = compare(tree, capacity, may_grow=await may_get_nodes(api))
    for finding in found or [Finding(Level.OK, "the nodes have what the queue file limits and guarantees")]:
        yield finding


def compare(tree: Tree, capacity: Amounts, *, may_grow: bool) -> list[Finding]:
    """Nodes that are down or cordoned count too. Where nodes may still come, no finding is a fault."""
    level = Level.WARNING if may_grow or not capacity else Level.FAULT
    unless = "unless nodes that have it are still to come, " if level is Level.WARNING else ""
    present = [name for name, amount in capacity.items() if amount]
    users: dict[str, list[str]] = defaultdict(list)
    is_wanted = set()
    for spec in tree.queues.values():
        for resource, what, amount in _resources_named(spec):
            users[resource].append(f"{what} of {spec.path}")
            if amount:
                is_wanted.add(resource)
    found = []
    for resource in sorted(users.keys() - present):
        problem = f"no node has {resource}{_nearest(resource, present)}, which is in {some(users[resource])}"
        # A max of 0 keeps work off hardware that may come later, and a flavor's nodes may be gone for a while.
        is_harmless = resource not in is_wanted or unflavored(resource) in present
        found.append(
            Finding(Level.WARNING if is_harmless else level, problem, f"{unless}correct its name or remove it")
        )
    for resource, amount in sorted(_guaranteed_in_all(tree).items()):
        if resource in present and amount > capacity[resource]:
            promised, there = show_roughly(resource, amount), show_roughly(resource, capacity[resource])
            problem = f"the guarantees add up to {promised} {resource}, and the nodes have {there}"
            found.append(Finding(level, problem, "lower the guarantees, or make sure that enough nodes will come"))
    return found


def _resources_named(spec: QueueSpec) -> Iterator[tuple[str, str, float]]:
    """Yields each resource that the queue names, with the setting that names it and the amount."""
    settings: list[tuple[str, Amounts]] = [("the max", spec.max), ("the guarantee", spec.guaranteed)]
    settings += (("a limit", each.max) for each in (*spec.user_limits.values(), *spec.group_limits.values()))
    if spec.template:
        settings += [("the childtemplate", spec.template.max), ("the childtemplate", spec.template.guaranteed)]
    for what, amounts in settings:
        yield from ((resource, what, amount) for resource, amount in amounts.items())
    yield from ((each.resource, "a budget", each.hours) for each in spec.budgets)


def _nearest(resource: str, present: list[str]) -> str:
    if unflavored(resource) in present:  # The name is right, and the flavor was checked with the file.
        return ""
    return suggestion(resource, [name for name in present if ("@" in name) == ("@" in resource)])


def _guaranteed_in_all(tree: Tree) -> Counter[str]:
    """A queue counts with its own guarantee or with the sum of its children's, whichever is larger."""
    of_children: dict[str, Counter[str]] = defaultdict(Counter)
    for path in sorted(tree.queues, key=len, reverse=True):
        own, on_flavors = Counter(tree.queues[path].guaranteed), Counter[str]()
        larger = own | of_children[path]
        for name, amount in larger.items():
            if "@" in name:
                on_flavors[unflavored(name)] += amount
        of_children[parent_of(path)] += larger | on_flavors
    return of_children[parent_of(ROOT)]
