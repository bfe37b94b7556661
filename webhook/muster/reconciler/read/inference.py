"""Fetches a Spark driver's conf, which arrives just after the pod, and sizes its executors from it."""

import asyncio
import time
from weakref import WeakValueDictionary

import msgspec

from muster import names
from muster.core.values.model import TaskGroup
from muster.dialects import spark_conf, spark_operator
from muster.dialects.marks import Invalid, quoted
from muster.dialects.templates import Defaults
from muster.kube import objects as k8s
from muster.kube.client import Api, ApiError, path

CONF_PATIENCE = 10.0
_turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # A namespace has one thread at most.


async def infer_executors(api: Api, driver: k8s.Pod, defaults: Defaults) -> TaskGroup:
    give_up_at = min(driver.metadata.created + 1, time.time()) + CONF_PATIENCE
    conf = await _read(api, driver, *spark_conf.CONF, give_up_at)
    if conf is None:
        raise Invalid(f"the driver has no volume {spark_conf.CONF[0]}")
    template = await _read(api, driver, *spark_conf.TEMPLATE, give_up_at)
    operator = await _operators_part(api, driver.metadata)
    async with _turns.setdefault(driver.metadata.namespace, asyncio.Lock()):
        return await asyncio.to_thread(spark_conf.executor_group, driver.metadata, conf, template, defaults, operator)


async def _operators_part(api: Api, driver: k8s.Metadata) -> spark_operator.Executor | None:
    if not names.is_object_name(name := driver.labels.get(spark_operator.APP_NAME, "")):
        return None
    try:
        found = await api.find(path(spark_operator.APPLICATIONS, driver.namespace, name))
        return msgspec.convert(found, spark_operator.Application).spec.executor if found else None
    except (ApiError, msgspec.ValidationError) as error:
        raise Invalid(f"SparkApplication {name} cannot be read: {error}") from None


async def _read(api: Api, driver: k8s.Pod, volume: str, key: str, give_up_at: float) -> str | None:
    if not (name := spark_conf.config_map_name(driver, volume)):
        return None
    if not names.is_object_name(name):
        raise Invalid(f"its volume {volume} names {quoted(name)}, which no ConfigMap can be called")
    pause = 0.05
    try:
        while not (found := await api.find(path("configmaps", driver.metadata.namespace, name))):
            if time.time() >= give_up_at:
                raise Invalid(f"ConfigMap {name} did not appear within {CONF_PATIENCE:g}s")
            await asyncio.sleep(pause := min(pause * 1.5, 1))
    except ApiError as error:
        raise Invalid(f"ConfigMap {name} cannot be read: {error.message}") from None
    if key not in found.get("data", ()):
        raise Invalid(f"ConfigMap {name} has no key {key}")
    return str(found["data"][key])
