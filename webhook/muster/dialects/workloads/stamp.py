"""The stamp `muster.sh/job`, which says what an object or a pod is part of, and the names of such jobs' gangs.

Only the webhook writes the stamp, and only once it knows that the job's own operator made the object or the pod.
"""

import hashlib
import re

import msgspec

from muster import names
from muster.dialects.workloads.kinds import KINDS, OPERATORS_KINDS
from muster.kube.objects import Metadata

_LONGEST_LABEL = 63
_OF_A_JOB = re.compile(rf"\.({'|'.join(kind.name for kind in OPERATORS_KINDS)})-[0-9a-f]{{8}}(\.|$)")


class JobStamp(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    kind: str
    name: str
    uid: str
    part: str = ""  # The UID of the object in between, such as a RayJob's RayCluster.
    # An operator that a tenant could impersonate. Its pods do not get the job's user, and never suspend the job.
    untrusted_operator: str = ""
    # The rest is only on pods.
    gang: str = ""
    group: str = ""
    queue: str = ""  # The job's accepted queue when the pod was made, which shows a later edit.
    cleans_up: bool = False

    @property
    def title(self) -> str:
        return f"{self.kind}/{self.name}"

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()

    def gang_name(self, stem: str, *suffixes: str) -> str:
        """Returns a name in a form that is kept for jobs, so that no other pod can join the gang by a label."""
        digest = hashlib.sha256(f"{self.uid}{self.untrusted_operator}".encode()).hexdigest()[:8]
        suffix = re.sub(r"[^a-z0-9]+", "-", "-".join(suffixes).lower())[:20].strip("-")
        ending = f".{self.kind}-{digest}.{suffix}".rstrip(".")
        return (names.object_name(stem)[: _LONGEST_LABEL - len(ending)].rstrip("-.")) + ending


def job_stamp(meta: Metadata) -> JobStamp | None:
    if names.JOB not in meta.annotations:
        return None
    try:
        found = msgspec.json.decode(meta.annotations[names.JOB], type=JobStamp)
    except (msgspec.DecodeError, RecursionError):  # Outside opted-in namespaces, anyone can write anything there.
        return None
    return found if KINDS.get(found.kind) in OPERATORS_KINDS else None


def is_kept_for_jobs(gang: str) -> bool:
    return _OF_A_JOB.search(gang) is not None


def apart_from_jobs(gang: str) -> str:
    """Returns the name for a gang that is not a job's, which differs only if it would pass for one."""
    return gang.replace(".", "-") if is_kept_for_jobs(gang) else gang
