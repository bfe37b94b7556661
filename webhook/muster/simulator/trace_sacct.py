"""Slurm's accounting records as jobs. Each node of a job is a pod, and they share its resources evenly."""

import math
from collections import Counter
from collections.abc import Collection
from typing import Any

from muster.dialects.marks import MAX_MEMBERS
from muster.simulator.jobs import ANYONE, Rows, SlurmJob, Tallies
from muster.simulator.sacct_table import Header, Record, records_in
from muster.simulator.slurm_fields import Memory, Tres

_USUAL_GPU = "nvidia.com/gpu"
# Older releases give a job that is cancelled while it waits a start, which equals its end.
_MAY_NOT_HAVE_STARTED = ("PENDING", "CANCELLED", "DEADLINE", "REVOKED", "BOOT_FAIL")


def jobs_in(text: str, header: Header, resources: Collection[str], notes: list[str]) -> Rows:
    tallies = Tallies()
    gpu = _gpu_of(resources)
    # A job that spans two exports is in both, and the later row knows more.
    rows = {(_id_of(record), record["submit"]): (line, record) for line, record in records_in(text, header)}
    played = []
    for line, record in rows.values():
        if why := _why_skipped(record):
            tallies.add(f"skipped {{}} {why}", line)
        else:
            played.append((line, record))
    first = min((record["submit"] for _, record in played), default=0)
    runs_of: Counter[str] = Counter()
    for line, record in played:
        name, size = _id_of(record), _size_of(record)
        runs_of[name] += 1
        for remark in _remarks(record, size, resources):
            tallies.add(remark, line)
        yield line, _job(name if runs_of[name] == 1 else f"{name}#{runs_of[name]}", record, size, first, gpu, resources)
    notes += tallies.lines()
    if {"alloctres", "reqtres"}.isdisjoint(header.columns):
        if gpu in resources:
            notes.append("it has no column AllocTRES or ReqTRES, so no job asks for a GPU")
        if {"allocnodes", "nnodes", "reqnodes"}.isdisjoint(header.columns):
            notes.append("it has no column AllocTRES or NNodes, so each job is one pod")


def _gpu_of(resources: Collection[str]) -> str:
    """Returns the name under which the nodes list their GPUs."""
    names = [name for name in resources if name.rpartition("/")[2] == "gpu"]
    return _USUAL_GPU if _USUAL_GPU in names else min(names, default=_USUAL_GPU)


def _first(record: Record, *columns: str) -> Any:
    return next((record[column] for column in columns if record.get(column)), None)


def _id_of(record: Record) -> str:
    return str(_first(record, "jobid", "jobidraw"))


def _run_time(record: Record) -> float | None:
    for column in ("elapsedraw", "elapsed"):
        if record.get(column) is not None:
            return float(record[column])
    if record.get("start") and record.get("end"):
        return max(float(record["end"] - record["start"]), 0)
    return None


def _size_of(record: Record) -> Tres:
    """Returns what the job was given, or else what it asked for."""
    given, asked = record.get("alloctres", Tres()), record.get("reqtres", Tres())
    nodes = given.nodes or _first(record, "allocnodes", "nnodes", "reqnodes") or asked.nodes or 1
    cpus = given.cpus or _first(record, "alloccpus", "ncpus", "reqcpus") or asked.cpus
    wanted = record.get("reqmem", Memory(0))
    memory = given.memory or wanted.size * {"c": cpus, "n": nodes, "": 1}[wanted.per] or asked.memory
    # A job that asked for any GPU is not bound to the type that it happened to get.
    types = asked.gpu_types if asked.gpus else given.gpu_types
    return Tres(nodes, cpus, memory, given.gpus or asked.gpus, types)


def _why_skipped(record: Record) -> str:
    runs, size = _run_time(record), _size_of(record)
    has_no_start = "start" in record and record["start"] is None
    if has_no_start or "[" in _id_of(record) or (not runs and record.get("state") in _MAY_NOT_HAVE_STARTED):
        return "that never started"
    if record["submit"] is None:
        return "with no submit time"
    if runs is None:
        return "with no run time"
    if not (size.cpus or size.gpus):
        return "with no CPU or GPU"
    if size.nodes > MAX_MEMBERS:
        return f"with more than {MAX_MEMBERS} nodes"
    return ""


def _remarks(record: Record, size: Tres, resources: Collection[str]) -> list[str]:
    """Returns how the replay of this job differs from what Slurm did. Each has a place for the number of such jobs."""
    remarks = []
    if record.get("state") in ("RUNNING", "SUSPENDED") or ("end" in record and record["end"] is None):
        remarks.append("the run time so far stands for the whole in {} that had not ended")
    if "+" in _id_of(record):
        remarks.append("the components of heterogeneous jobs are played apart, as {}")
    if size.gpus % size.nodes:
        remarks.append("GPUs are rounded up to the same number on each node in {}")
    if size.gpus and _gpu_of(resources) not in resources:
        remarks.append(f"no node has {_USUAL_GPU}, which keeps {{}} from starting")
    for name, amount in (("cpu", size.cpus), ("memory", size.memory)):
        if amount and name not in resources:
            remarks.append(f"no node lists {name}, so it is left out of {{}}")
    return remarks


def _job(name: str, record: Record, size: Tres, first: float, gpu: str, resources: Collection[str]) -> SlurmJob:
    amounts = {}
    if size.cpus and "cpu" in resources:
        amounts["cpu"] = f"{max(size.cpus * 1000 // size.nodes, 1)}m"
    if size.memory and "memory" in resources:
        amounts["memory"] = str(size.memory // size.nodes)
    if size.gpus:
        amounts[gpu] = str(math.ceil(size.gpus / size.nodes))
    ready = max(record["submit"], record.get("eligible") or 0)  # Until then it waited for other jobs, or was held.
    limit = _first(record, "timelimit", "timelimitraw")
    return SlurmJob(
        name,
        amounts,
        namespace=record.get("account") or "default",
        user=_first(record, "user", "uid") or ANYONE,
        groups=(record["group"],) if record.get("group") else (),
        pods=size.nodes,
        at=f"{ready - first:.3f}s",
        runs=f"{_run_time(record):.3f}s",
        limit=f"{limit}s" if limit else None,
        log_begins=first,
        account=record.get("account", ""),
        partition=record.get("partition", ""),
        gpu_types=size.gpu_types,
    )
