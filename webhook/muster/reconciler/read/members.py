"""Works out a pod's membership: whom it is charged to, and which gang it belongs to."""

from collections.abc import Container
from dataclasses import dataclass, replace
from functools import lru_cache

from muster import names
from muster.catalog.directory import Directory
from muster.core.quota.acceptance import RECOVERY_QUEUE, Accepted
from muster.core.quota.placement import QUEUE_PATH, Unplaced
from muster.core.values.causes import Code
from muster.core.values.model import GangSpec, Key, Membership, Owner, TaskGroup
from muster.core.values.reasons import Waiting
from muster.core.values.timing import OrderedLimit, Timing, shortest
from muster.dialects import native, spark, spark_operator, timing, yunikorn
from muster.dialects.marks import MEMBERS, Invalid, Marks, quoted
from muster.dialects.orders import NONE, Orders, orders_of
from muster.dialects.pod_groups import from_pod_group, pod_groups_named
from muster.dialects.pods import assigned_gang, read_marks, requested_queue, stamped_groups
from muster.dialects.workloads.stamp import apart_from_jobs, job_stamp
from muster.kube import objects as k8s
from muster.kube.memo import Memo
from muster.reconciler.read.dependencies import QUEUE_TREE, Dependencies, Dependency
from muster.reconciler.read.job_members import JobMembers
from muster.reconciler.read.owners import Owners, title_of, workload_of
from muster.reconciler.read.surroundings import Surroundings

READING_CONF = Waiting("reading the Spark conf to size the gang", Code.READING_CONF)
_UNKNOWN = "nobody"
_PER_POD_ANNOTATIONS = dict.fromkeys((names.RUN, names.STOPS_AT, names.SUBMITTED, names.CAUSE), "")
_owner = lru_cache(maxsize=4096)(Owner)


class _NoPodGroup(Invalid):
    pass


@dataclass(frozen=True, slots=True)
class Driver:
    uid: str
    member: Membership
    is_live: bool


def driver_dependency(meta: k8s.Metadata) -> Dependency:
    return "drivers", meta.namespace, spark.application(meta)


def wants_inference(meta: k8s.Metadata) -> bool:
    return meta.marker(names.INFER).lower() != "false"


def is_node_pod(meta: k8s.Metadata) -> bool:
    return bool(meta.owner_references) and meta.controller.kind in ("DaemonSet", "Node")


class Members:
    def __init__(
        self, directory: Directory, surroundings: Surroundings, jobs: JobMembers, live: Container[str]
    ) -> None:
        """`live` has the UIDs of all pods that have not ended."""
        self._jobs, self._live = jobs, live
        self.drivers: dict[Dependency, Driver] = {}
        self.inferred: dict[str, tuple[TaskGroup, ...]] = {}  # By driver, for as long as it is gated.
        self.job_timings: dict[str, Timing] = {}  # By the UID of each Job that has not finished.
        self._by_marks = Memo[tuple[Membership | None]]()
        self.owners = Owners(surroundings.report)
        self._directory, self._surroundings = directory, surroundings

    def of(self, pod: k8s.Pod, gated: bool, depends_on: Dependencies) -> Membership | None:
        meta, owner = pod.metadata, pod.metadata.controller
        link, of_job = self._jobs.link_of(meta, depends_on), self.job_timings.get(owner.uid)
        if link and link.followed and not link.stamp.cleans_up:
            found = timing.of_part_of(pod, of_job, link.followed.job)
        else:
            found = timing.of_pod(pod, of_job)
        member = None if link else self._from_own_marks(meta, found)
        if not (member := member or self._untimed(meta, gated, depends_on)):
            return None
        if meta.owner_references and not spark.role(meta) and not yunikorn.application(meta):
            member = self._as_part_of_its_owner(meta, member, depends_on)
        if member.gang and owner.uid:
            workload = owner.uid if owner.kind == "Job" and not member.leader else workload_of(meta)
            origin = meta.labels.get("jobset.sigs.k8s.io/jobset-uid", "")
            member = replace(member, workload=workload, origin=origin)
        if owner.uid and not member.title:
            member = replace(member, title=title_of(meta))
        if link:
            member = self._jobs.in_its_job(member, pod, link, gated=gated)
        if gated and (orders := self.orders(meta, depends_on)) != NONE:
            member = orders.applied_to(member)
        if member.adopted:  # muster did not start it, and never stops it.
            found = replace(found, limit=None)
        elif (timing.is_bare_service(pod) and not link) or (spark.role(meta) == spark.EXECUTOR and not member.gang):
            found = self._bound_by_its_queue(pod, found, member.owner.queue, depends_on)
        if not member.adopted:
            found = found.after(self._ordered_limit(meta, gated=gated))
        return member if member.timing is found else replace(member, timing=found)

    def _ordered_limit(self, meta: k8s.Metadata, *, gated: bool) -> OrderedLimit | None:
        """A pod that runs needs only the order on itself, since the core takes one on its job from the job."""
        return self.orders(meta, []).limit if gated or names.ORDERS in meta.annotations else None

    def _bound_by_its_queue(self, pod: k8s.Pod, found: Timing, queue: str, depends_on: Dependencies) -> Timing:
        """Applies time.limit.max to a bare pod that restarts for ever, and to an executor, whose limit is unchecked."""
        if run := timing.run_of(pod, found):
            return replace(found, limit=run.limit)
        depends_on.append(QUEUE_TREE)
        most = self._directory.tree.spec(queue).properties.max_time_limit
        if spark.role(pod.metadata) == spark.EXECUTOR and found.limit:
            return replace(found, limit=shortest(found.limit, most))
        return replace(found, limit=most) if found.service and not found.limit else found

    def _from_own_marks(self, meta: k8s.Metadata, found: Timing) -> Membership | None:
        """Returns the cached membership of a stamped pod that depends on no other object, and None for other pods."""

        def compute() -> tuple[Membership | None]:
            depends_on, stamped = Dependencies(), _stamped_owner(meta)
            member = self._declared(meta, stamped, depends_on) if stamped else None
            return (replace(member, timing=found) if member and not depends_on else None,)

        if names.ASSIGNED_QUEUE not in meta.annotations or spark.role(meta):
            return None
        annotations = meta.annotations | _PER_POD_ANNOTATIONS
        marks = meta.namespace, meta.labels, annotations, meta.owner_references, found.series
        return self._by_marks.get(marks, compute)[0]

    def orders(self, meta: k8s.Metadata, depends_on: Dependencies) -> Orders:
        """Returns the orders on the pod and its Job. An executor has none: its annotations may be unchecked."""
        may_have_any = meta.owner_references or names.ORDERS in meta.annotations or names.JOB in meta.annotations
        if not may_have_any or spark.role(meta) == spark.EXECUTOR:
            return NONE
        found = orders_of(meta)
        for above in (self.owners.above(meta, depends_on).orders, self._jobs.orders(meta)):
            if above != NONE:
                found = found.over(above)
        return found

    def observed(self, pod: k8s.Pod, depends_on: Dependencies) -> Membership | None:
        """Returns what a pod of an observed namespace would be. It has no stamp, so it is placed without ACLs."""
        meta, workload = pod.metadata, self.owners.above(pod.metadata, depends_on)
        if meta.controller.kind == "Job" and not workload.is_observed:  # It may yet turn out to be a gang.
            return None
        try:
            if workload.gang:
                marks = Marks(meta.controller.uid, MEMBERS, workload.gang)
            else:
                marks = self._marks(meta, depends_on)
            queue = self._directory.place(meta.namespace, requested_queue(meta) or workload.queue, "", ()).queue
        except (Invalid, Unplaced):  # The webhook has said that it would be refused.
            return None
        gang = "" if marks.optional and not marks.spec else marks.gang
        member = Membership(_owner(queue, meta.namespace), _app(meta, marks.gang), gang, marks.group, marks.spec)
        return None if is_node_pod(meta) else self._as_part_of_its_owner(meta, member, depends_on)

    def _as_part_of_its_owner(self, meta: k8s.Metadata, member: Membership, depends_on: Dependencies) -> Membership:
        top = self.owners.top_of(meta, self.owners.above(meta, depends_on))
        return replace(member, app=_app(meta, top)) if top else member

    def _untimed(self, meta: k8s.Metadata, gated: bool, depends_on: Dependencies) -> Membership | None:
        role, stamped = spark.role(meta), _stamped_owner(meta)
        if role == spark.EXECUTOR:
            return self._executor(meta, gated, depends_on)
        if not stamped and not gated:
            return None if is_node_pod(meta) else self._adopted(meta)
        member = self._declared(meta, stamped, depends_on)
        return self._driver(meta, member, gated) if role == spark.DRIVER else member

    def _adopted(self, meta: k8s.Metadata) -> Membership:
        try:
            queue = self._directory.place(meta.namespace, requested_queue(meta), "", ()).queue
        except Unplaced:
            queue = RECOVERY_QUEUE
        try:
            gang = read_marks(meta).gang
        except Invalid:
            gang = ""
        app = _app(meta, spark.application(meta))
        return Membership(_owner(queue, meta.namespace), app, adopted=True, started_gang=gang)

    def _declared(self, meta: k8s.Metadata, owner: Owner | None, depends_on: Dependencies) -> Membership:
        blocker = None
        try:
            marks = self._marks(meta, depends_on)
        except Invalid as error:
            marks = Marks(assigned_gang(meta), meta.labels.get(names.TASK_GROUP, MEMBERS))
            blocker = Waiting(str(error), Code.NO_POD_GROUP if isinstance(error, _NoPodGroup) else Code.INVALID)
        if owner is None:
            depends_on.append(QUEUE_TREE)
            try:
                owner = self.placed_owner(meta)
            except Unplaced as error:
                return Membership(_owner(RECOVERY_QUEUE, meta.namespace), hold=Waiting(str(error), Code.NO_QUEUE))
        gang = (assigned_gang(meta) or marks.gang) if marks.gang else ""
        stamp = job_stamp(meta) if names.ASSIGNED_QUEUE in meta.annotations and not spark.role(meta) else None
        gang, spec = gang if stamp and stamp.gang == gang else apart_from_jobs(gang), marks.spec
        if spec and all(group.shape and group.name != marks.group for group in spec.groups):
            # The pod that declares the others needs a seat too, or nothing would start to make them.
            spec = replace(spec, groups=(TaskGroup(marks.group, 1), *spec.groups))
        return Membership(owner, _app(meta, gang), gang, marks.group, spec, marks.optional, hold=blocker)

    def placed_owner(self, meta: k8s.Metadata, earlier: Accepted | None = None) -> Owner:
        user, groups = meta.annotations.get(names.USER, _UNKNOWN), stamped_groups(meta)
        queue = self._directory.place(meta.namespace, requested_queue(meta), user, groups, earlier).queue
        return _owner(queue, meta.namespace, user, groups)

    def _marks(self, meta: k8s.Metadata, depends_on: Dependencies) -> Marks:
        marks = read_marks(meta)
        if not marks.pod_group:
            return marks
        resource, name = marks.pod_group
        if found := self.pod_group(meta, depends_on):
            return from_pod_group(marks, found, meta)
        raise _NoPodGroup(f"waiting for PodGroup {quoted(name)} ({resource.partition('/')[0]}) to be created")

    def pod_group(self, meta: k8s.Metadata, depends_on: Dependencies) -> k8s.PodGroup | None:
        look_up = self._surroundings.look_up
        found = [look_up((kind, meta.namespace, name), depends_on) for kind, name in pod_groups_named(meta)]
        return next(filter(None, found), None)

    def _driver(self, meta: k8s.Metadata, member: Membership, gated: bool) -> Membership:
        member = replace(member, title=f"spark/{spark.app_name(meta) or spark.application(meta)}")
        if member.spec or member.hold:
            return replace(member, leader=True, optional=False)
        executors = self.inferred.get(meta.uid)
        spec = GangSpec((TaskGroup(member.group, 1), *(executors or ())), elastic=True, estimated=True)
        blocker = READING_CONF if gated and executors is None and wants_inference(meta) else None
        return replace(member, spec=native.with_options(spec, meta), leader=True, optional=False, hold=blocker)

    def _executor(self, meta: k8s.Metadata, gated: bool, depends_on: Dependencies) -> Membership:
        """Takes the membership from the driver. Anyone can set an executor's labels, and stamps may be unchecked."""
        depends_on.append(driver_dependency(meta))
        driver, stamped = self.drivers.get(depends_on[-1]), _stamped_owner(meta)
        slipped = not (gated or stamped)
        if driver and not driver.member.adopted:
            leader = driver.member
            if not driver.is_live:
                return Membership(leader.owner, leader.app, orphan=True)
            group = _executor_group(meta, leader.spec)
            return Membership(
                leader.owner, leader.app, leader.gang, group, slipped=slipped, job=leader.job, title=leader.title
            )
        if slipped:
            opted_in_by = self._directory.namespace(meta.namespace).labelled_by(names.ENABLED)
            return self._slipped(meta) if not driver and meta.created > opted_in_by else self._adopted(meta)
        member = self._declared(meta, None if gated else stamped, depends_on)
        if gated and not driver and self._has_lost_its_driver(meta):
            return Membership(member.owner, member.app, orphan=True)
        return member if member.spec else replace(member, gang="", group="", optional=False)

    def _has_lost_its_driver(self, executor: k8s.Metadata) -> bool:
        """A dying driver can make one more executor. The Spark operator co-owns that, so it outlives the driver."""
        is_from_the_operator = spark_operator.APP_NAME in executor.labels
        owners = [each for each in executor.owner_references if each.kind == "Pod"]
        return is_from_the_operator or (bool(owners) and not any(each.uid in self._live for each in owners))

    def _slipped(self, meta: k8s.Metadata) -> Membership:
        """Places an executor that passed no webhook. Its creator is unknown, so only a queue open to all takes it."""
        try:
            queue, blocker = self._directory.place(meta.namespace, requested_queue(meta), _UNKNOWN, ()).queue, None
        except Unplaced as error:
            queue, blocker = RECOVERY_QUEUE, Waiting(str(error), Code.NO_QUEUE)
        app = _app(meta, spark.application(meta))
        return Membership(_owner(queue, meta.namespace, _UNKNOWN), app, hold=blocker, slipped=True)


def set_aside_member(meta: k8s.Metadata, blocker: Waiting) -> Membership:
    queue = meta.annotations.get(names.ASSIGNED_QUEUE, "")
    queue = queue if QUEUE_PATH.fullmatch(queue) else RECOVERY_QUEUE
    return Membership(_owner(queue, meta.namespace, meta.annotations.get(names.USER, "")), hold=blocker)


def _executor_group(meta: k8s.Metadata, spec: GangSpec | None) -> str:
    declared = [group.name for group in spec.groups] if spec and not spec.estimated else []
    own = meta.labels.get(names.TASK_GROUP) or names.label_value(yunikorn.group(meta))
    return own if own in declared else spark.group_of(meta, declared) or spark.EXECUTOR


def _stamped_owner(meta: k8s.Metadata) -> Owner | None:
    queue = meta.annotations.get(names.ASSIGNED_QUEUE, "")
    if not QUEUE_PATH.fullmatch(queue):
        return None
    return _owner(queue, meta.namespace, meta.annotations.get(names.USER, ""), stamped_groups(meta))


def _app(meta: k8s.Metadata, name: str) -> str:
    """Returns the pod's application: the given name, or else its controller, such as a Job or a ReplicaSet."""
    name = name or meta.controller.uid
    return str(Key(meta.namespace, name)) if name else ""
