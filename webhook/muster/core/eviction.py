"""Marks pods for eviction, and keeps asking until they go."""

from collections.abc import Iterable

from muster.core.actions import Evict
from muster.core.cluster import Cluster
from muster.core.gang import Gang
from muster.core.model import Job, Pod

RETRY_AFTER = 5.0


def job_to_suspend(cluster: Cluster, pod: Pod) -> Job | None:
    """The pod's Job, if evicting the pod would use up that Job's retries."""
    job = cluster.jobs.get(pod.controller)
    return job if job and not job.survives_eviction else None


def eviction(cluster: Cluster, pods: Iterable[Pod], message: str) -> Evict:
    pods = tuple(pods)
    jobs = {job.uid: job for pod in pods if (job := job_to_suspend(cluster, pod))}
    for pod in pods:
        gang = cluster.gang_of[pod.uid]
        if gang.evicting and gang.job:  # It is held again, so that it makes no pods until it has seats.
            jobs[gang.job.uid] = gang.job
    return Evict(pods, tuple(jobs.values()), message)


def doom(cluster: Cluster, gang: Gang, pods: Iterable[Pod], message: str, ask_at: float) -> None:
    for pod in pods:
        gang.doomed.setdefault(pod.uid, ask_at)
    gang.doom = message
    cluster.dirty[gang] = None


def doom_whole(cluster: Cluster, gang: Gang, message: str, ask_at: float) -> None:
    gang.evicting = True
    gang.promises.clear()
    gang.remove_seats(gang.seats)
    doom(cluster, gang, (pod for pod in gang.pods.values() if gang.is_admitted(pod)), message, ask_at)


def evict_doomed(cluster: Cluster, gang: Gang) -> None:
    staying = [gang.pods[uid] for uid in gang.doomed if gang.pods[uid].gone_by is None]
    if due := [pod for pod in staying if gang.doomed[pod.uid] <= cluster.now]:
        cluster.actions.append(eviction(cluster, due, gang.doom))
        gang.doomed.update((pod.uid, cluster.now + RETRY_AFTER) for pod in due)
    cluster.wake_at(gang, min((gang.doomed[pod.uid] for pod in staying), default=None))
