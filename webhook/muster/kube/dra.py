"""Slim views of the objects of dynamic resource allocation, resource.k8s.io/v1."""

from typing import Any

from muster.kube.objects import NodeSelector, Object, Slim

CLASSES, SLICES, CLAIMS, TEMPLATES = (
    f"resource.k8s.io/v1/{plural}"
    for plural in ("deviceclasses", "resourceslices", "resourceclaims", "resourceclaimtemplates")
)


class Cel(Slim, frozen=True):
    expression: str = ""


class DeviceSelector(Slim, frozen=True):
    cel: Cel = Cel()


class ClassSpec(Slim, frozen=True):
    selectors: tuple[DeviceSelector, ...] = ()
    extended_resource_name: str = ""


class DeviceClass(Object, frozen=True):
    spec: ClassSpec = ClassSpec()


class Device(Slim, frozen=True):
    name: str = ""
    attributes: dict[str, dict[str, Any]] = {}
    capacity: dict[str, dict[str, Any]] = {}
    consumes_counters: Any = None
    allow_multiple_allocations: bool = False


class Pool(Slim, frozen=True):
    name: str = ""
    generation: int = 0


class SliceSpec(Slim, frozen=True):
    driver: str = ""
    pool: Pool = Pool()
    node_name: str = ""
    devices: tuple[Device, ...] | None = None


class Slice(Object, frozen=True):
    spec: SliceSpec = SliceSpec()


class Wanted(Slim, frozen=True):
    name: str = ""
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False


class Request(Slim, frozen=True):
    name: str = ""
    exactly: Wanted | None = None
    first_available: tuple[Wanted, ...] = ()


class Requests(Slim, frozen=True):
    requests: tuple[Request, ...] | None = None


class ClaimSpec(Slim, frozen=True):
    devices: Requests = Requests()


class Given(Slim, frozen=True):
    request: str = ""  # The request's name, or `request/alternative` for one of `firstAvailable`.
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool | None = None


class Results(Slim, frozen=True):
    results: tuple[Given, ...] = ()


class Allocation(Slim, frozen=True):
    devices: Results = Results()
    node_selector: NodeSelector | None = None


class ClaimStatus(Slim, frozen=True):
    allocation: Allocation | None = None


class Claim(Object, frozen=True):
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()


class Template(Object, frozen=True):
    spec: Claim = Claim()
