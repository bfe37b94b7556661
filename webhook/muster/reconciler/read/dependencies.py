"""A pod's fact can depend on other objects, such as its volumes. The pod is read again when one of them changes."""

from collections.abc import Callable

from muster.kube import objects as k8s

Dependency = tuple[str, str, str]  # A resource, a namespace and a name.
Dependencies = list[Dependency]  # A function that is given this list appends whatever it looks up.
QUEUE_TREE: Dependency = "queues", "", ""
DEVICE_RULES: Dependency = "device rules", "", ""


class Dependants:
    """Keeps the pods that may have to be read again, indexed by their dependencies."""

    def __init__(self, read: Callable[[k8s.Pod], None]) -> None:
        self._read = read
        self._pods: dict[str, tuple[k8s.Pod, Dependencies]] = {}  # By UID.
        self._uids: dict[Dependency, dict[str, None]] = {}

    def keep(self, pod: k8s.Pod, depends_on: Dependencies) -> None:
        uid = pod.metadata.uid
        self.forget(uid)
        self._pods[uid] = pod, list(dict.fromkeys(depends_on))
        for dependency in depends_on:
            self._uids.setdefault(dependency, {})[uid] = None

    def forget(self, uid: str) -> None:
        if uid in self._pods:
            for dependency in self._pods.pop(uid)[1]:
                del self._uids[dependency][uid]
                if not self._uids[dependency]:
                    del self._uids[dependency]

    def read_again(self, uid: str) -> None:
        if uid in self._pods:
            self._read(self._pods[uid][0])

    def changed(self, dependency: Dependency) -> None:
        for uid in list(self._uids.get(dependency, ())):
            self.read_again(uid)
