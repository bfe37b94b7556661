"""Slim views of the objects of dynamic resource allocation, in every version of resource.k8s.io since 1.32."""

from typing import Any

from muster.kube.objects import NodeSelector, Object, Slim, Taint, Toleration

CLASSES, SLICES, CLAIMS, TEMPLATES, TAINT_RULES = (
    f"resource.k8s.io/v1/{plural}"
    for plural in ("deviceclasses", "resourceslices", "resourceclaims", "resourceclaimtemplates", "devicetaintrules")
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


class CounterSet(Slim, frozen=True):
    name: str = ""  # In a slice, which defines the set.
    counter_set: str = ""  # In a device, which takes from it.
    counters: dict[str, dict[str, Any]] = {}


class Device(Slim, frozen=True):
    name: str = ""
    basic: "Device | None" = None  # v1beta1 has all the other fields in here.
    node_name: str = ""
    taints: tuple[Taint, ...] = ()
    attributes: dict[str, dict[str, Any]] = {}
    capacity: dict[str, dict[str, Any]] = {}
    consumes_counters: tuple[CounterSet, ...] = ()
    allow_multiple_allocations: bool = False


class Pool(Slim, frozen=True):
    name: str = ""
    generation: int = 0


class SliceSpec(Slim, frozen=True):
    driver: str = ""
    pool: Pool = Pool()
    node_name: str = ""
    devices: tuple[Device, ...] | None = None
    shared_counters: tuple[CounterSet, ...] = ()


class Slice(Object, frozen=True):
    spec: SliceSpec = SliceSpec()


class TaintSelector(Slim, frozen=True):
    driver: str = ""
    pool: str = ""
    device: str = ""
    device_class_name: str = ""  # Kubernetes 1.35 dropped this field and the next.
    selectors: tuple[DeviceSelector, ...] = ()


class TaintRuleSpec(Slim, frozen=True):
    taint: Taint
    device_selector: TaintSelector | None = None  # Without one, the rule taints nothing.


class TaintRule(Object, frozen=True):
    spec: TaintRuleSpec | None = None


class CapacityWanted(Slim, frozen=True):
    requests: dict[str, str | float] = {}


class Wanted(Slim, frozen=True):
    name: str = ""
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: CapacityWanted = CapacityWanted()


class Request(Wanted, frozen=True):
    """v1beta1 has the fields of `exactly` on the request itself."""

    exactly: Wanted | None = None
    first_available: tuple[Wanted, ...] = ()

    @property
    def alternatives(self) -> tuple[Wanted, ...]:
        return self.first_available or (self.exactly or self,)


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
    consumed_capacity: dict[str, str | float] = {}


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
