"""What the Spark operator's own webhook adds to drivers and executors. None of it is in the driver's conf."""

from msgspec.structs import replace

from muster.kube import objects as k8s

APP_NAME = "sparkoperator.k8s.io/app-name"


class _Gpu(k8s.Named, frozen=True):
    quantity: int = 0


class Additions(k8s.Slim, frozen=True):
    gpu: _Gpu | None = None
    tolerations: tuple[k8s.Toleration, ...] = ()
    affinity: k8s.Affinity | None = None
    node_selector: dict[str, str] = {}
    sidecars: tuple[k8s.Container, ...] = ()
    init_containers: tuple[k8s.Container, ...] = ()

    def added_to(self, spec: k8s.PodSpec) -> k8s.PodSpec:
        """Returns the spec with the operator's additions. Spark's own container is last in both."""
        *others, own = spec.containers
        if self.gpu and self.gpu.name and self.gpu.quantity > 0:
            requests = own.resources.requests | {self.gpu.name: self.gpu.quantity}
            own = replace(own, resources=k8s.Requirements(requests, own.resources.limits))
        present = {each.name for each in (*others, *spec.init_containers)}
        return replace(
            spec,
            containers=(*others, *(each for each in self.sidecars if each.name not in present), own),
            init_containers=(
                *spec.init_containers,
                *(each for each in self.init_containers if each.name not in present),
            ),
            tolerations=spec.tolerations + self.tolerations,
            affinity=self.affinity or spec.affinity,
            node_selector=spec.node_selector | self.node_selector,
        )


class _Spec(k8s.Slim, frozen=True):
    executor: Additions = Additions()


class Application(k8s.Object, frozen=True):
    spec: _Spec = _Spec()
