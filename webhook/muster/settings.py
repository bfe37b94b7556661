"""The settings that `muster serve` and `muster manifests` share."""

from dataclasses import dataclass
from typing import NamedTuple

from muster import names
from muster.core.values.model import Key

DEFAULT_REPLACED = ("yunikorn", "volcano", "scheduler-plugins-scheduler", "kai-scheduler", "kube-scheduler")
DEFAULT_QUEUES = Key(names.SYSTEM_NAMESPACE, names.QUEUES_CONFIGMAP)
DEFAULT_PLACEHOLDER_IMAGE = "registry.k8s.io/pause:3.10"


class Address(NamedTuple):
    host: str
    port: int


@dataclass(frozen=True)
class Settings:
    queues_from: Key = DEFAULT_QUEUES
    autoscaling: bool = False
    placeholder_image: str = DEFAULT_PLACEHOLDER_IMAGE
    replaced_schedulers: tuple[str, ...] = DEFAULT_REPLACED
    trusted_controllers: tuple[str, ...] = ()

    def flags(self) -> list[str]:
        """Returns the flags that give these settings, without the defaults."""
        flags = [f"--trusted-controller={user}" for user in self.trusted_controllers]
        if self.replaced_schedulers != DEFAULT_REPLACED:
            flags += [f"--replace-scheduler={name}" for name in self.replaced_schedulers]
        if self.queues_from != DEFAULT_QUEUES:
            flags.append(f"--queues-from={self.queues_from}")
        if self.placeholder_image != DEFAULT_PLACEHOLDER_IMAGE:
            flags.append(f"--placeholder-image={self.placeholder_image}")
        if self.autoscaling:
            flags.append("--autoscaling")
        return flags
