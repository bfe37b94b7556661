"""Slim views of API objects: only the fields that muster reads, so that decoding skips the rest."""

from datetime import datetime
from typing import Any

import msgspec
from msgspec import field

Quantities = dict[str, str | int | float]


class Slim(msgspec.Struct, rename="camel", frozen=True, gc=False):
    pass


class OwnerReference(Slim, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False
    api_version: str = ""


class Reference(Slim, frozen=True):
    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str


class Metadata(Slim, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None
    generate_name: str = ""
    finalizers: tuple[str, ...] = ()

    @property
    def controller(self) -> OwnerReference:
        return next((owner for owner in self.owner_references if owner.controller), OwnerReference())

    @property
    def created(self) -> float:
        return self.creation_timestamp.timestamp() if self.creation_timestamp else 0

    def marker(self, key: str) -> str:
        """Returns the label of that key, or else the annotation."""
        return self.labels.get(key) or self.annotations.get(key, "")


class Object(Slim, frozen=True):
    metadata: Metadata = Metadata()


class FieldOwner(Slim, frozen=True):
    time: datetime | None = None
    fields_v1: dict[str, Any] = {}
    manager: str = ""
    operation: str = ""


class OwnedMetadata(Metadata, frozen=True):
    managed_fields: tuple[FieldOwner, ...] = ()

    def labelled_by(self, key: str) -> float:
        """Returns a time by which the label had been set, or infinity if managedFields does not show one."""
        owners = (o for o in self.managed_fields if f"f:{key}" in o.fields_v1.get("f:metadata", {}).get("f:labels", ()))
        return min((owner.time.timestamp() for owner in owners if owner.time), default=float("inf"))


class Namespace(Object, frozen=True):
    metadata: OwnedMetadata = OwnedMetadata()


class Expression(Slim, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] | None = None


class LabelSelector(Slim, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Expression, ...] = ()


class NodeSelectorTerm(Slim, frozen=True):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeSelector(Slim, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class PodAffinityTerm(Slim, frozen=True):
    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class NodeAffinity(Slim, frozen=True):
    required: NodeSelector | None = field(default=None, name=REQUIRED)


class PodAffinity(Slim, frozen=True):
    required: tuple[PodAffinityTerm, ...] = field(default=(), name=REQUIRED)


class Affinity(Slim, frozen=True):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Slim, frozen=True):
    topology_key: str
    max_skew: int = 1
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: int | None = None
    node_affinity_policy: str | None = None
    node_taints_policy: str | None = None


class Toleration(Slim, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None


class Requirements(Slim, frozen=True):
    requests: Quantities = {}
    limits: Quantities = {}


class Port(Slim, frozen=True):
    container_port: int = 0
    host_port: int = 0
    protocol: str = "TCP"
    host_ip: str = field(default="", name="hostIP")


class RestartRule(Slim, frozen=True):
    action: str = ""


class Mount(Slim, frozen=True):
    bind_mount_options: tuple[str, ...] = ()


class Container(Slim, frozen=True):
    name: str = ""
    resources: Requirements = Requirements()
    restart_policy: str = ""
    ports: tuple[Port, ...] = ()
    restart_policy_rules: tuple[RestartRule, ...] | None = None
    volume_mounts: tuple[Mount, ...] | None = None  # A template in an operator's object can have null here.


class Named(Slim, frozen=True):
    name: str = ""


class ClaimSource(Slim, frozen=True):
    claim_name: str = ""


class VolumeClaimSpec(Slim, frozen=True):
    volume_name: str = ""
    storage_class_name: str = ""
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    resources: Requirements = Requirements()
    selector: LabelSelector | None = None


class VolumeClaim(Object, frozen=True):
    spec: VolumeClaimSpec = VolumeClaimSpec()


class EphemeralSource(Slim, frozen=True):
    volume_claim_template: VolumeClaim = VolumeClaim()


class Volume(Slim, frozen=True):
    name: str = ""
    config_map: Named | None = None
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: EphemeralSource | None = None


class SchedulingGroup(Slim, frozen=True):
    pod_group_name: str = ""


class PodClaim(Slim, frozen=True):
    """A reference to a ResourceClaim, in a pod's spec or in its status."""

    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class PodSpec(Slim, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Requirements | None = None
    overhead: Quantities = {}
    runtime_class_name: str = ""
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    host_network: bool = False
    host_users: bool | None = None
    volumes: tuple[Volume, ...] = ()
    scheduling_gates: tuple[Named, ...] = ()
    scheduler_name: str = ""
    priority: int = 0
    priority_class_name: str = ""
    preemption_policy: str = ""
    restart_policy: str = ""
    active_deadline_seconds: int | None = None
    termination_grace_period_seconds: int = 30
    resource_claims: tuple[PodClaim, ...] = ()
    scheduling_group: SchedulingGroup | None = None  # From Kubernetes 1.36.
    workload_ref: Named | None = None  # In 1.35 alone.


class Condition(Slim, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


class Status(Slim, frozen=True):
    conditions: tuple[Condition, ...] = ()

    def condition(self, name: str) -> Condition:
        return next((each for each in self.conditions if each.type == name), Condition())


class Run(Slim, frozen=True):
    finished_at: str | None = None
    exit_code: int = 0
    reason: str = ""


class NotStarted(Slim, frozen=True):
    reason: str = ""
    message: str = ""


class ContainerState(Slim, frozen=True):
    waiting: NotStarted | None = None
    running: Run | None = None
    terminated: Run | None = None


class ContainerStatus(Slim, frozen=True):
    name: str = ""
    resources: Requirements | None = None
    allocated_resources: Quantities = {}
    state: ContainerState = ContainerState()


class InitStatus(ContainerStatus, frozen=True):
    last_state: ContainerState = ContainerState()


class PodStatus(Status, frozen=True):
    phase: str = ""
    reason: str = ""
    message: str = ""
    nominated_node_name: str = ""
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[InitStatus, ...] = ()
    resource_claim_statuses: tuple[PodClaim, ...] = ()
    extended_resource_claim_status: PodClaim | None = None
    resources: Requirements | None = None  # This and the next are for the pod as a whole.
    allocated_resources: Quantities = {}


class Pod(Object, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def has_ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def unschedulable(self) -> str:
        """What kube-scheduler said, if it has tried and found no node."""
        if not self.spec.node_name and (found := self.status.condition("PodScheduled")).reason == "Unschedulable":
            return found.message or found.reason
        return ""

    def is_gated_by(self, name: str) -> bool:
        return any(gate.name == name for gate in self.spec.scheduling_gates)


class Taint(Slim, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""


class NodeSpec(Slim, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeStatus(Status, frozen=True):
    allocatable: Quantities = {}
    declared_features: tuple[str, ...] = ()


class Node(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class ConfigMap(Object, frozen=True):
    data: dict[str, str] = {}


class PriorityClass(Object, frozen=True):
    value: int = 0
    global_default: bool = False
    preemption_policy: str = ""


class FailureRule(Slim, frozen=True):
    action: str = ""
    on_pod_conditions: tuple[Condition, ...] = ()


class FailurePolicy(Slim, frozen=True):
    rules: tuple[FailureRule, ...] = ()


class JobSpec(Slim, frozen=True):
    template: Pod = Pod()
    parallelism: int = 1
    completions: int | None = None
    suspend: bool = False
    pod_failure_policy: FailurePolicy | None = None
    active_deadline_seconds: int | None = None
    managed_by: str = ""


class JobStatus(Status, frozen=True):
    succeeded: int = 0
    failed_indexes: str = ""
    ready: int = 0


class Job(Object, frozen=True):
    spec: JobSpec = JobSpec()
    status: JobStatus = JobStatus()


class GangSpec(Slim, frozen=True):
    queue: str = ""
    user: str = ""
    job: str = ""


class GangStatus(Slim, frozen=True):
    phase: str = ""
    time_limit_seconds: float = 0


class Gang(Object, frozen=True):
    """muster's own record, as far as the webhook reads it."""

    spec: GangSpec = GangSpec()
    status: GangStatus = GangStatus()


class QuotaSpec(Slim, frozen=True):
    scopes: tuple[str, ...] = ()
    scope_selector: Any = None


class QuotaStatus(Slim, frozen=True):
    hard: Quantities = {}
    used: Quantities = {}


class ResourceQuota(Object, frozen=True):
    spec: QuotaSpec = QuotaSpec()
    status: QuotaStatus = QuotaStatus()


class BudgetSpec(Slim, frozen=True):
    selector: LabelSelector | None = None


class BudgetStatus(Slim, frozen=True):
    disruptions_allowed: int = 0


class DisruptionBudget(Object, frozen=True):
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()


class LimitItem(Slim, frozen=True):
    type: str = ""
    default: Quantities = {}
    default_request: Quantities = {}


class LimitRangeSpec(Slim, frozen=True):
    limits: tuple[LimitItem, ...] = ()


class LimitRange(Object, frozen=True):
    spec: LimitRangeSpec = LimitRangeSpec()


class Overhead(Slim, frozen=True):
    pod_fixed: Quantities = {}


class RuntimeScheduling(Slim, frozen=True):
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(Object, frozen=True):
    overhead: Overhead = Overhead()
    scheduling: RuntimeScheduling = RuntimeScheduling()


class TopologyTerm(Slim, frozen=True):
    match_label_expressions: tuple[dict[str, Any], ...] = ()


class StorageClass(Object, frozen=True):
    volume_binding_mode: str = ""
    provisioner: str = ""
    allowed_topologies: tuple[TopologyTerm, ...] = ()


class VolumeAffinity(Slim, frozen=True):
    required: NodeSelector | None = None


class CsiSource(Slim, frozen=True):
    driver: str = ""


class PersistentVolumeSpec(Slim, frozen=True):
    node_affinity: VolumeAffinity = VolumeAffinity()
    csi: CsiSource = CsiSource()
    # In-tree volumes that a CSI driver now attaches.
    aws_elastic_block_store: Slim | None = None
    azure_disk: Slim | None = None
    cinder: Slim | None = None
    gce_persistent_disk: Slim | None = None
    portworx_volume: Slim | None = None
    storage_class_name: str = ""
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    capacity: Quantities = {}
    claim_ref: Metadata | None = None


class PersistentVolume(Object, frozen=True):
    spec: PersistentVolumeSpec = PersistentVolumeSpec()


class PodGroupSpec(Slim, frozen=True):
    """The fields of the PodGroups of Volcano, coscheduling, KAI and Kubernetes itself."""

    min_member: int = 0
    min_task_member: dict[str, int] = {}
    queue: str = ""
    priority_class_name: str = ""
    min_resources: Quantities | None = None
    scheduling_policy: dict[str, dict[str, int] | None] | None = None
    scheduling_constraints: dict[str, list[dict[str, str]]] | None = None
    disruption_mode: str | dict[str, Any] | None = None  # A word in Kubernetes 1.36, and an object from 1.37.
    resource_claims: tuple[PodClaim, ...] | None = None
    # These are read only to say that they have no effect.
    network_topology: Any = None
    sub_group_policy: Any = None
    sub_groups: Any = None
    topology_constraint: Any = None
    schedule_timeout_seconds: Any = None
    parent_composite_pod_group_name: str = ""

    @property
    def topology(self) -> str:
        return next((each.get("key", "") for each in (self.scheduling_constraints or {}).get("topology", ())), "")

    @property
    def is_disrupted_whole(self) -> bool:
        mode = self.disruption_mode
        return mode == "PodGroup" or (isinstance(mode, dict) and mode.get("all") is not None)


class PodGroupStatus(Slim, frozen=True):
    phase: str = ""


class PodGroup(Object, frozen=True):
    spec: PodGroupSpec = PodGroupSpec()
    status: PodGroupStatus = PodGroupStatus()
