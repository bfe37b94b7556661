"""What each queue property is for. The table in docs/reference/queue-file.md is made from this and `PROPERTIES`."""

from typing import NamedTuple


class Help(NamedTuple):
    values: str  # Of a list of choices, the first is the default.
    meaning: str


HELP = {
    "application.sort.policy": Help(
        "Unset, `fifo` or `fair`",
        "The order within a leaf. Unset, older work goes first, but shorter work gets a reservation sooner. `fifo` "
        "goes by age alone. With `fair`, the application that uses least goes first. YuniKorn's `stateaware` is read "
        "as unset. See docs/queues.md#order.",
    ),
    "application.sort.priority": Help(
        "`enabled` or `disabled`",
        "Whether work of higher priority goes first. See docs/queues.md#order.",
    ),
    "fairshare.half-life": Help(
        "A duration. `0` or unset turns it off.",
        "Fair share counts past usage too. With `7d`, what a queue used a week ago counts half. See "
        "docs/queues.md#fair-share-by-past-usage.",
    ),
    "gang.reservation": Help(
        "`placeholders` or `nomination`",
        "How muster holds a gang's seats. Nomination is faster, but kube-scheduler then does not check the plan "
        "first. See docs/gangs.md#nomination.",
    ),
    "opportunistic": Help(
        "`false` or `true`",
        "All the queue's work runs only on room that no other work wants, and is preempted first. See "
        "docs/preemption.md#opportunistic-work.",
    ),
    "paused": Help(
        "`false` or `true`",
        "The queue accepts new work but starts none. Running work goes on. See docs/queues.md#pause-a-queue.",
    ),
    "preemption.delay": Help(
        "A duration. The default is `30s`.",
        "How long the queue's work waits before it preempts. Zero gives the default, so write `1ms` for no delay. See "
        "docs/preemption.md.",
    ),
    "preemption.min-runtime": Help(
        "A duration. The default is none.",
        "The queue's work is not preempted until it has run this long. A booking does not wait for that, and "
        "members beyond a gang's minimum can go sooner. See "
        "docs/preemption.md#choosing-victims.",
    ),
    "preemption.notice": Help(
        "A duration. The default is `2m`.",
        "The longest notice that the queue's work gets before a preemption. `0` gives none. See "
        "docs/preemption.md#notice.",
    ),
    "preemption.policy": Help(
        "`default`, `fence` or `disabled`",
        "With `fence`, work in the queue preempts only other work below this queue. With `disabled`, other queues "
        "cannot preempt its work. See docs/preemption.md.",
    ),
    "preemption.reclaim": Help(
        "`above-guarantee` or `any`",
        "With `any`, the queue takes its guarantee back from any queue that borrows, whatever the priority or size of "
        "the borrowing work. See docs/preemption.md#taking-a-guarantee-back-from-anyone.",
    ),
    "preemption.within-queue": Help(
        "`false` or `true`",
        "Work may preempt work of lower priority in the same leaf. See docs/preemption.md#within-a-queue.",
    ),
    "priority.class": Help(
        "The name of a PriorityClass. The default is none.",
        "The class of pods that name none. A user's pod can have a `system-` class only if this property names it.",
    ),
    "priority.offset": Help(
        "A whole number. The default is `0`.",
        "This is added to the priority of the queue's work when the queue is compared with its siblings. See "
        "docs/queues.md#order.",
    ),
    "priority.policy": Help(
        "`default` or `fence`",
        "With `fence`, the priorities of the queue's work count only inside the queue. Outside it, only "
        "`priority.offset` counts. See docs/queues.md#order.",
    ),
    "quota.preemption.delay": Help(
        "A duration. The default is never.",
        "When the queue has been above a lowered max for this long, muster preempts the excess. The partition must "
        "set `preemption.quotapreemptionenabled` too. See docs/preemption.md#after-a-max-is-lowered.",
    ),
    "starvation.delay": Help(
        "A duration. The default is `10m`.",
        "How long work waits before it can get a reservation. See docs/time.md#reservations.",
    ),
    "submit.namespaces": Help(
        "Names or patterns with commas, such as `vision, ml-*`",
        "Any user in these namespaces may submit to the queue, and nobody else may. The ACLs then do not decide who "
        "submits. See docs/queues.md#queues-that-belong-to-namespaces.",
    ),
    "time.limit.default": Help(
        "A duration. `0` or unset gives none.",
        "The time limit of batch jobs that declare none. It is cut to `time.limit.max`. See docs/time.md#limits.",
    ),
    "time.limit.max": Help(
        "A duration. `0` or unset gives none.",
        "The longest time limit that work may declare. A batch job that has no other limit gets this one. See "
        "docs/time.md#limits.",
    ),
    "weight": Help(
        "A number above zero",
        "The queue's share among its siblings. A queue of weight 2 gets twice as much as one of weight 1. Without a "
        "weight, shares are in proportion to the guarantees. The sibling with the smallest guarantee then has weight "
        "1, and so has a sibling with no guarantee. See docs/queues.md#order.",
    ),
}
