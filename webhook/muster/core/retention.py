"""Finished pods can stay in a cluster for ever. Only the latest finished gangs are remembered, with their records."""

from muster.core.cluster import Cluster
from muster.core.gang import Gang

FINISHED_GANGS_KEPT = 500


def note_ended(cluster: Cluster, gang: Gang) -> None:
    if gang.finished and not (gang.pods or gang.job):
        cluster.ended[gang] = None
    else:
        cluster.ended.pop(gang, None)


def retire(cluster: Cluster) -> None:
    while len(cluster.ended) > FINISHED_GANGS_KEPT:
        gang = next(iter(cluster.ended))
        del cluster.ended[gang]
        # A Job's retry must find the pods that have succeeded, or it would wait for them.
        if not any(pod.controller in cluster.jobs for pod in gang.finished.values()):
            for uid in list(gang.finished):
                cluster.forget_pod(uid)


def tidy(cluster: Cluster) -> None:
    """For a standby, which is told the facts but never decides."""
    for gang in cluster.gangs.values():
        gang.lost.clear()
        note_ended(cluster, gang)
    retire(cluster)
    for gang in [gang for gang in cluster.gangs.values() if gang.is_gone]:
        del cluster.gangs[gang.key], cluster.dirty[gang]
