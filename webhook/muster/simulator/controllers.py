"""Plays users and their controllers: they submit jobs, make pods, make lost pods again and delete finished work."""

from dataclasses import replace
from functools import partial

from muster.core.quota.placement import Unplaced
from muster.core.values.actions import Evict
from muster.core.values.constraints import Shape
from muster.core.values.model import Job, Key, Membership, Outcome, Owner, Phase, Placeholder, Pod, membership
from muster.core.values.queues import Tree
from muster.core.values.timing import Timing
from muster.dialects.marks import MEMBERS
from muster.dialects.native import like_pods, with_options
from muster.simulator.ending import Due
from muster.simulator.jobs import Arrival
from muster.simulator.placing import Placing
from muster.simulator.recording import RecordedWorld, gang_of, has_just_started
from muster.simulator.result import Result


class ControlledWorld(RecordedWorld):
    def __init__(self, tree: Tree, now: float, result: Result, runs: float | None) -> None:
        super().__init__(tree, now, result)
        self._placing, self._default_runs = Placing(tree, result.warnings), runs
        self._runs: dict[str, float | None] = {}  # How long each controller's pods run.
        self._saved: dict[Key, float] = {}  # The seconds of work in each pod's checkpoint, by controller and name.
        self._seats: dict[Key, dict[str, None]] = {}
        self._started: dict[Key, None] = {}  # Gangs that may have members to make.
        self._ended: dict[Key, list[str]] = {}
        self._shape_before_flavor: dict[Shape, Shape] = {}

    def settle_with_controllers(self) -> None:
        self.settle()
        while started := self._started:
            self._started = {}
            for key in started:
                self._fill_seats(key)
            if self.unseen:
                self.settle()

    def arrive(self, arrival: Arrival) -> None:
        job, key = arrival.job, Key(arrival.job.namespace, arrival.name)
        controller, entry = str(key), self._journal.job(key)
        entry.submitted = self.elapsed
        try:
            entry.queue = self._placing.queue_of(arrival)
        except Unplaced as error:
            self.result.refused.setdefault(job.name, str(error))
            return
        series = job.name if job.count > 1 else ""
        timing = Timing(arrival.limit, job.service, series, opportunistic=job.opportunistic, notice=arrival.notice)
        member = Membership(Owner(entry.queue, job.namespace, job.user, job.groups), controller, timing=timing)
        if job.gang and job.pods > 1:
            member = replace(
                member, gang=arrival.name, group=MEMBERS, spec=with_options(like_pods(job.pods), job.marks())
            )
        self._runs[controller] = arrival.runs
        shape = self._placing.shape_of(arrival)
        like = Pod("", job.namespace, "", shape, member=member, priority=job.priority, controller=controller)
        for index in range(job.pods):
            self._create(like, f"{arrival.name}-{index}")
        if arrival.deleted is not None:
            self.at(max(self.began + arrival.deleted, self.now), partial(self._delete, controller))

    def _create(self, like: Pod, name: str) -> None:
        uid = f"{next(self.serial):09}"
        self.put_pod(replace(like, uid=uid, name=name, created=self.now, gated=True, node="", nominated=""))

    def _delete(self, controller: str) -> None:
        for uid in list(self.pods_of.get(controller, ())):
            self.remove(uid)

    def _end(self, uid: str) -> None:
        if (pod := self.pods.get(uid)) and not pod.outcome:
            self.result.queue(self.queue_of(pod)).finished += 1
            self.put_pod(replace(pod, outcome=Outcome.SUCCEEDED))

    def _fill_seats(self, key: Key) -> None:
        """Creates the members for which seats are held, as a Spark driver or a resumed Job would."""
        job = self.jobs.get(self.job_of.get(key, ""))
        if key not in self._seats:
            if job and not (job.held or key in self.members):
                self._make_pods_of(job)
            return
        record, pods = self.records.get(key), [self.pods[uid] for uid in self.members.get(key, ())]
        if record and record.phase is Phase.RUNNING and (job or pods) and not record.waiting:
            lead = membership(job or pods[0])
            for seat in [self.placeholders[name] for name in self._seats[key]]:
                member = Membership(replace(lead.owner, queue=record.queue), lead.app, key.name, seat.group)
                member = replace(member, timing=lead.timing)
                like = Pod("", key.namespace, "", seat.shape, member=member, priority=record.priority)
                self._create(replace(like, controller=job.uid if job else ""), f"{key.name}-{seat.group}")

    def _make_pods_of(self, job: Job) -> None:
        """Creates the pods of a Job that waits as gated pods, and not suspended."""
        member = membership(job)
        if not member.spec:
            return
        for group in member.spec.groups:
            if group.shape:
                like = Pod("", job.namespace, "", group.shape, group.labels, replace(member, spec=None))
                for _ in range(group.minimum):
                    self._create(
                        replace(like, priority=job.priority, controller=job.uid), f"{member.gang}-{group.name}"
                    )

    def evicted(self, pods: list[Pod], action: Evict) -> None:
        super().evicted(pods, action)
        for pod in pods:
            if pod.run and pod.stops_at is not None and membership(pod).timing.notice:  # It has made a checkpoint.
                key = Key(pod.controller, pod.name)
                self._saved[key] = self._saved.get(key, 0) + self.now - max(pod.run.started, pod.created)
        self.make_again(pods)

    def make_again(self, pods: list[Pod]) -> None:
        """Replaces the pods that have been taken away, where their controllers would."""
        whole = {gang_of(pod) for pod in pods if membership(pod).leader}
        for pod in pods:
            key, member = gang_of(pod), membership(pod)
            is_made_for_a_seat = key in whole and not member.leader and self.records[key].elastic
            is_suspended = key in self.job_of and self.jobs[self.job_of[key]].held
            if not (is_made_for_a_seat or member.orphan or is_suspended):
                self._create(
                    replace(
                        pod,
                        run=None,
                        stops_at=None,
                        flavor="",
                        shape=self._shape_before_flavor.get(pod.shape, pod.shape),
                    ),
                    pod.name,
                )
            elif key in self.job_of:
                self._journal.goes_on(pod)

    # Following the store

    def set_job(self, job: Job) -> None:
        super().set_job(job)
        if job.member:
            self._started[Key(job.namespace, job.member.gang)] = None

    def put_placeholder(self, placeholder: Placeholder) -> None:
        super().put_placeholder(placeholder)
        self._seats.setdefault(placeholder.gang, {})[placeholder.name] = None

    def _remove_seat(self, placeholder: Placeholder) -> None:
        super()._remove_seat(placeholder)
        del self._seats[key := placeholder.gang][placeholder.name]
        if not self._seats[key]:
            del self._seats[key]

    def put_pod(self, pod: Pod) -> None:
        before = self.pods.get(pod.uid)
        super().put_pod(pod)
        if not before and not pod.outcome:
            self._charge_quotas(pod, 1)
        elif before and pod.outcome and not before.outcome:
            self._charge_quotas(pod, -1)
        if before and before.shape is not pod.shape:
            self._shape_before_flavor[pod.shape] = before.shape
        if pod.member and pod.outcome:
            self._ended.setdefault(gang_of(pod), []).append(pod.uid)
            self._clean_up_after(pod)
        elif pod.member and has_just_started(pod, before):
            if before:
                self._started[gang_of(pod)] = None
            self._plan_the_end(pod)

    def delete_pod(self, last: Pod) -> None:
        super().delete_pod(last)
        if not last.outcome:
            self._charge_quotas(last, -1)
            if last.member:
                self._clean_up_after(last)

    def _charge_quotas(self, pod: Pod, times: int) -> None:
        """A ResourceQuota counts a pod from its creation until its end."""
        for key, left in list(self.quotas.items()):
            if key.namespace == pod.namespace:
                self.set_quota(key, {name: n - times * pod.shape.request.get(name, 0) for name, n in left.items()})

    def _plan_the_end(self, pod: Pod) -> None:
        runs = self._runs.get(pod.controller)
        if (runs := self._default_runs if runs is None else runs) is not None:
            left = max(runs - self._saved.get(Key(pod.controller, pod.name), 0), 0)
            self.at(self.now + left, Due(pod.uid, self._end, self.now))
        elif pod.run and pod.run.limit:  # The core stops it. This keeps the run going until then.
            self.at(max(pod.run.started + pod.run.limit, self.now), Due(pod.uid, lambda _: None, self.now))

    def _clean_up_after(self, pod: Pod) -> None:
        """With a gang's last member, its finished pods and its Job are deleted too."""
        key = gang_of(pod)
        # The replacement of a disrupted pod needs the finished members, to make up the gang's size.
        if key in self.members or pod.disrupted:
            return
        for uid in self._ended.pop(key, ()):
            self.remove(uid)
        if pod.outcome and key in self.job_of:
            self.delete_job(self.job_of[key])
