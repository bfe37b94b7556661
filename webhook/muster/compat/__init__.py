"""Keeps programs that were written against release 0.1.0 working. Nothing in muster imports what is here."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType


def _into(old: str, new: str, modules: str) -> dict[str, str]:
    return {f"{old}{name}": f"{new}.{name}" for name in modules.split()}


# The old path is another name for the same module.
MOVED = {
    **_into("core.", "core.values", "resources constraints model actions reasons records queues"),
    **_into("core.", "core.quota", "accounts placement"),
    **_into("core.", "core.room", "ledger fit neighbours ranking"),
    **_into("core.", "core.preempt", "victim_search"),
    **_into("reconciler.", "reconciler.read", "inference members surroundings"),
    **_into("reconciler.", "reconciler.write", "evictions"),
    **_into("", "catalog", "directory queue_source"),
    **_into("", "setup", "install uninstall"),
    **_into("", "views", "explain overview"),
}

# The old module is put together from a new one, and from the names that `shims` has for it.
RESHAPED = {
    "core.admission": ("core.turns.turn", ""),
    "core.asks": ("core.gangs.asks", "hold take_seats"),
    "core.cluster": ("core.door", "T Alarm Cluster"),
    "core.decide": ("core.loop", "decide"),
    "core.eviction": ("core.gangs.eviction", "eviction doom doom_whole evict_doomed"),
    "core.explanation": ("core.explain", "remedy_for"),
    "core.fairness": ("core.turns.fairness", ""),
    "core.gang": ("core.state.gang", "Gang Seat Release Promise membership age seat_for"),
    "core.handover": ("core.gangs.handover", "ready_seats start_job"),
    "core.lifecycle": ("core.gangs.life", "Asks"),
    "core.line": ("core.state.backlog", "NODE_ROOM NODE_LIST resource_quotas_of Lane Line"),
    "core.lowered_max": ("core.preempt.lowered_max", ""),
    "core.outcomes": ("core.results", "reserved handed_over preempted"),
    "core.preemption": ("core.preempt.preemption", "LOOK_AGAIN_AFTER plan_preemption try_preemption condemn"),
    "core.promises": ("core.gangs.promised_room", ""),
    "core.recovery": ("core.restart", ""),
    "core.report": ("core.gangs.telling", "record_of count_failed take_queue_changes"),
    "core.retention": ("core.gangs.retention", ""),
    "core.seats": ("core.gangs.seating", "check_holders"),
    "core.starvation": ("compat.collectors", ""),
    "core.victims": ("core.preempt.victims", ""),
    "reconciler.audit": ("reconciler.read.audit", "miscounted"),
    "reconciler.facts": ("reconciler.read.facts", ""),
    "reconciler.job_facts": ("reconciler.read.job_facts", ""),
    "reconciler.lanes": ("reconciler.write.ordering", "Lanes Backlog"),
    "reconciler.notices": ("reconciler.write.notices", ""),
    "reconciler.pod_facts": ("reconciler.read.pod_facts", ""),
    "reconciler.writer": ("reconciler.write.writer", ""),
    "replay": ("views.replay", ""),
}


class _OldPaths:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        old = name.removeprefix("muster.")
        return ModuleSpec(name, self) if old != name and (old in MOVED or old in RESHAPED) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix("muster.")
        if old in MOVED:
            sys.modules[module.__name__] = import_module(f"muster.{MOVED[old]}")
        else:
            import_module("muster.compat.arguments").fill(module, *RESHAPED[old])


def install() -> None:
    sys.meta_path.append(_OldPaths())
