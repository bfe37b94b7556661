"""muster's public names."""

import hashlib
import re

SYSTEM_NAMESPACE = "muster-system"
PLACEHOLDER_NAMESPACE = "muster-placeholders"
RECONCILER_ACCOUNT = "muster-reconciler"
PLACEHOLDER_ACCOUNT = "muster-placeholder"
LEASE = "muster-reconciler"
WEBHOOK_CONFIGURATION = "muster"
CERTIFICATE_SECRET = "muster-webhook-tls"
QUEUES_CONFIGMAP = "muster-queues"
LAST_GOOD_CONFIGMAP = "muster-queues-in-force"
QUEUES_KEY = "queues.yaml"
HISTORY_CONFIGMAP = "muster-history"
HISTORY_KEY = "history.json"
API_VERSION = "muster.sh/v1alpha1"

ENABLED = "muster.sh/enabled"
OBSERVE = "observe"  # The value of that label for a trial.
GATE = "muster.sh/admission"
BARRIER = "muster.sh/barrier"

# Written by users.
QUEUE = "muster.sh/queue"
GANG = "muster.sh/gang"
GANG_SIZE = "muster.sh/gang-size"
TASK_GROUPS = "muster.sh/task-groups"
TASK_GROUP = "muster.sh/task-group"
TIMEOUT = "muster.sh/timeout"
TIME_LIMIT = "muster.sh/time-limit"
NOTICE = "muster.sh/notice"
OPPORTUNISTIC = "muster.sh/opportunistic"
TOPOLOGY = "muster.sh/topology"
TOPOLOGY_PREFERRED = "muster.sh/topology-preferred"
FLAVOR = "muster.sh/flavor"
INFER = "muster.sh/infer"
WAIT_AS = "muster.sh/wait-as"

# Written by the webhook.
ASSIGNED_QUEUE = "muster.sh/assigned-queue"
PRIORITY = "muster.sh/priority"
USER = "muster.sh/user"
GROUPS = "muster.sh/groups"
SUBMITTED = "muster.sh/submitted"
ASSIGNED_GANG = "muster.sh/assigned-gang"  # The pod's gang, if the user's own label names another.
JOB = "muster.sh/job"  # The operator's object that a pod, a workload or another object is part of.
JOB_GANG = "muster.sh/job-gang"  # On a Job's template or an operator's object: its pods are a gang.
POD_GROUP = "muster.sh/pod-group"  # Takes the place of spec.schedulingGroup.podGroupName.
WORKLOAD_GANG = "muster.sh/workload-gang"
WORKLOAD_PRIORITY = "muster.sh/workload-priority-class"
WORKLOAD_TIME_LIMIT = "muster.sh/workload-time-limit"
WORKLOAD_NOTICE = "muster.sh/workload-notice"
WORKLOAD_OPPORTUNISTIC = "muster.sh/workload-opportunistic"
WORKLOAD_DEADLINE = "muster.sh/workload-deadline"  # A Job's activeDeadlineSeconds, for a pod that is seen before it.
ACCEPTED_QUEUE = "muster.sh/accepted-queue"  # The queue in which a workload or an operator's object was accepted.
REWRITTEN = "muster.sh/rewritten"  # A field of the pod's spec was replaced, or it was tied to a flavor.
HELD = "muster.sh/held"  # muster has suspended the job.
APPLIED_RESUMED = "muster.sh/applied-resumed"  # The manifest of a job with Kueue's label has lacked `suspend: true`.
ORDERS = "muster.sh/orders"  # Set by hold, release, move, priority and extend. The webhook checks and signs it.

# Written by the reconciler.
WAITING = "muster.sh/waiting"
CAUSE = "muster.sh/cause"
ASSIGNED_FLAVOR = "muster.sh/assigned-flavor"
RUN = "muster.sh/run"
STOPS_AT = "muster.sh/stops-at"  # When muster will stop the pod, in RFC 3339.
UNTRACKED = "muster.sh/untracked"  # The Job's finalizer is off, for an eviction.
EXPIRED = "muster.sh/expired"  # Why muster has stopped it at its time limit.
SUSPENDED_WITH = "muster.sh/suspended-with"  # Another field that muster has set, because `suspend` needs it.

# On Events.
PREEMPTION = "muster.sh/preemption"

# On the Lease.
AUTOSCALING = "muster.sh/autoscaling"
LEADER_ADDRESS = "muster.sh/leader-address"  # Where the webhook sends questions, as HOST:PORT.
BLIND_TO = "muster.sh/failing-watch"
REFUSED_RECORDS = "muster.sh/refused-records"

# On placeholders.
PLACEHOLDER = "muster.sh/placeholder"
SEAT_OF = "muster.sh/seat-of"
SEAT = "muster.sh/seat"
SHAPE = "muster.sh/shape"
PLACEHOLDER_CLASS = "muster-placeholder-"

_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_OBJECT_NAME = re.compile(rf"{_DNS_LABEL}(\.{_DNS_LABEL})*")


def is_label_value(text: str) -> bool:
    return not text or bool(_LABEL_VALUE.fullmatch(text))


def is_label_key(text: str) -> bool:
    prefix, slash, name = text.rpartition("/")
    return bool(_LABEL_VALUE.fullmatch(name)) and (not slash or is_object_name(prefix))


def is_object_name(text: str) -> bool:
    return len(text) <= 253 and bool(_OBJECT_NAME.fullmatch(text))


def label_value(text: str) -> str:
    """Returns the text if it is a valid label value, or else a similar one that no other text gives."""
    return text if is_label_value(text) else _stand_in(text)


def object_name(text: str) -> str:
    return text if is_object_name(text) else _stand_in(text)


def _stand_in(text: str) -> str:
    stem = re.sub(r"[^a-z0-9]+", "-", text[:50].lower())[:50].strip("-")
    return f"{stem or 'x'}-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:10]}"
