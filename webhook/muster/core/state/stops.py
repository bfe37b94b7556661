"""Stops that work has been told of."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from muster.core.state.agenda import Agenda
from muster.core.state.gang import Gang
from muster.core.values.model import Key

BEFORE_THE_RESTART = "restart"  # The source of the stops that pods show, until their causes have been found again.


class Stop(NamedTuple):
    at: float
    why: str  # Empty if the cause is not known yet, after a restart.
    pod: str = ""  # The UID of the one member that stops. Empty for the whole gang.
    is_preemption: bool = True


class ToldVictims(NamedTuple):
    """The victims of a promise that gives notice."""

    uids: tuple[str, ...]
    until: float  # When the last notice ends.


class ComingStops:
    """The stops for bookings and lowered maxima. They hinder no gang until they are due."""

    def __init__(self, agenda: Agenda) -> None:
        self._agenda = agenda
        self._gangs_of: dict[Hashable, list[Gang]] = {}
        self._of_gang: dict[Key, dict[Hashable, list[Stop]]] = {}

    def has_source(self, source: Hashable) -> bool:
        return source in self._gangs_of

    def of(self, gang: Gang) -> Iterator[Stop]:
        for stops in self._of_gang.get(gang.key, {}).values():
            yield from stops

    def set(self, source: Hashable, stops: dict[Gang, list[Stop]]) -> None:
        """Replaces the stops that one source, such as a booked node, calls for."""
        for gang in self._gangs_of.pop(source, ()):
            del self._of_gang[gang.key][source]
            if not self._of_gang[gang.key]:
                del self._of_gang[gang.key]
            self._agenda.stale_status.due[gang] = None
        for gang, own in stops.items():
            self._gangs_of.setdefault(source, []).append(gang)
            self._of_gang.setdefault(gang.key, {})[source] = own
            self._agenda.stale_status.due[gang] = None


def booked_node(name: str) -> Hashable:
    """Returns the source of the stops that clear that node."""
    return "booked node", name
