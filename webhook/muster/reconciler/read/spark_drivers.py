"""Follows Spark drivers, so that executors can join their gangs, and sizes each gang from its driver's conf."""

import asyncio
import logging
import time
from weakref import WeakValueDictionary

import msgspec

from muster import names
from muster.core.values.actions import Announce
from muster.core.values.events import EventReason
from muster.core.values.model import Pod, TaskGroup
from muster.core.values.timing import doubling
from muster.dialects import spark_conf, spark_operator
from muster.dialects.marks import Invalid, quoted
from muster.dialects.templates import Defaults
from muster.dialects.workloads.kinds import SPARK_APPLICATION
from muster.kube import objects as k8s
from muster.kube.client import Api, ApiError, path
from muster.reconciler.read.dependencies import Dependants, Dependency
from muster.reconciler.read.members import READING_CONF, Driver, Members, driver_dependency
from muster.reconciler.read.pending_events import PendingEvents
from muster.reconciler.read.surroundings import Surroundings

log = logging.getLogger(__name__)
_CONF_TIMEOUT = 10.0  # spark-submit creates a driver's conf just after the pod.
_turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # A namespace has one thread at most.


class SparkDrivers:
    def __init__(
        self,
        api: Api,
        surroundings: Surroundings,
        members: Members,
        dependants: Dependants,
        pending: PendingEvents,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self.applications: dict[str, Dependency] = {}  # Of each live driver, by UID.
        self.inferring: dict[str, asyncio.Task[None]] = {}  # By the UID of the driver.
        self._api, self._surroundings, self._members = api, surroundings, members
        self._dependants, self._pending, self._tasks = dependants, pending, tasks

    def put(self, pod: k8s.Pod, fact: Pod, *, is_listing: bool) -> None:
        """Takes in a driver. One that has ended is kept during a list, so that its executors are read as orphans."""
        if not fact.member or (fact.outcome and not is_listing):
            self.forget(fact.uid)
            return
        application, is_live = driver_dependency(pod.metadata), not fact.outcome
        before = self._members.drivers.get(application)
        if before is None or before.uid == fact.uid or (is_live and not before.is_live):
            self._members.drivers[application] = Driver(fact.uid, fact.member, is_live)
            if is_live:
                self.applications[fact.uid] = application
            if before is None:
                self._dependants.changed(application)
        if is_live and fact.member.hold is READING_CONF and fact.uid not in self.inferring:
            self.inferring[fact.uid] = self._tasks.create_task(self._infer(pod, fact))

    def forget(self, uid: str) -> None:
        application, drivers = self.applications.pop(uid, None), self._members.drivers
        if application in drivers and drivers[application].uid == uid:
            del drivers[application]

    def forget_ended(self) -> None:
        self._members.drivers = {key: driver for key, driver in self._members.drivers.items() if driver.is_live}

    def forget_size(self, uid: str) -> None:
        """Drops what was inferred for a driver that is no longer gated."""
        self._members.inferred.pop(uid, None)
        if task := self.inferring.pop(uid, None):
            task.cancel()

    async def _infer(self, driver: k8s.Pod, fact: Pod) -> None:
        try:
            group = await _executors(self._api, driver, self._surroundings.defaults(fact.namespace))
            self._members.inferred[fact.uid] = (group,)
        except Exception as error:
            cause = str(error)
            if not isinstance(error, Invalid):
                log.exception("could not size the executors of %r", f"{fact.namespace}/{fact.name}")
                cause = f"its conf cannot be read ({type(error).__name__})"
            self._members.inferred[fact.uid] = ()
            message = f"{cause}, so no room is held for executors, which are admitted one by one"
            self._pending.announce(Announce(fact, EventReason.SPARK_SIZE_UNKNOWN, message))
        del self.inferring[fact.uid]
        self._dependants.read_again(fact.uid)


async def _executors(api: Api, driver: k8s.Pod, defaults: Defaults) -> TaskGroup:
    give_up_at = min(driver.metadata.created + 1, time.time()) + _CONF_TIMEOUT
    conf = await _read(api, driver, *spark_conf.CONF, give_up_at)
    if conf is None:
        raise Invalid(f"the driver has no volume {spark_conf.CONF[0]}")
    template = await _read(api, driver, *spark_conf.TEMPLATE, give_up_at)
    operator = await _operators_part(api, driver.metadata)
    async with _turns.setdefault(driver.metadata.namespace, asyncio.Lock()):
        return await asyncio.to_thread(spark_conf.executor_group, driver.metadata, conf, template, defaults, operator)


async def _operators_part(api: Api, driver: k8s.Metadata) -> spark_operator.Additions | None:
    if not names.is_object_name(name := driver.labels.get(spark_operator.APP_NAME, "")):
        return None
    try:
        found = await api.find(path(SPARK_APPLICATION.resource(), driver.namespace, name))
        return msgspec.convert(found, spark_operator.Application).spec.executor if found else None
    except (ApiError, msgspec.ValidationError) as error:
        raise Invalid(f"SparkApplication {name} cannot be read: {error}") from None


async def _read(api: Api, driver: k8s.Pod, volume: str, key: str, give_up_at: float) -> str | None:
    if not (name := spark_conf.config_map_name(driver, volume)):
        return None
    if not names.is_object_name(name):
        raise Invalid(f"its volume {volume} names {quoted(name)}, which no ConfigMap can be called")
    failures = 0
    try:
        while not (found := await api.find(path("configmaps", driver.metadata.namespace, name))):
            if time.time() >= give_up_at:
                raise Invalid(f"ConfigMap {name} did not appear within {_CONF_TIMEOUT:g}s")
            await asyncio.sleep(doubling(failures, 0.05, 1))
            failures += 1
    except ApiError as error:
        raise Invalid(f"ConfigMap {name} cannot be read: {error.message}") from None
    if key not in found.get("data", ()):
        raise Invalid(f"ConfigMap {name} has no key {key}")
    return str(found["data"][key])
