"""Finds the namespaces in which a user may have rights. It grants nothing, since each is then put to the API server."""

from collections import defaultdict

from muster.kube.client import Api, Json, path
from muster.kube.objects import Object, Slim
from muster.kube.watch import Mirror


class _Subject(Slim, frozen=True):
    kind: str = ""
    name: str = ""
    namespace: str = ""


class _RoleBinding(Object, frozen=True):
    subjects: tuple[_Subject, ...] | None = None


class Tenants:
    def __init__(self, api: Api) -> None:
        self.watch = Mirror(api, path("rbac.authorization.k8s.io/v1/rolebindings"), _RoleBinding, self._changed)
        self._bound: dict[tuple[str, str], set[str]] | None = None  # The namespaces, by a subject's kind and name.

    def namespaces_of(self, user: Json) -> set[str]:
        """Returns the namespaces with a RoleBinding that names the user or one of their groups."""
        if self._bound is None:
            self._bound = self._index()
        subjects = [("User", user["username"]), *(("Group", group) for group in user.get("groups", ()))]
        return {namespace for each in subjects for namespace in self._bound.get(each, ())}

    def _index(self) -> dict[tuple[str, str], set[str]]:
        bound = defaultdict(set)
        for binding in self.watch.everything():
            home = binding.metadata.namespace
            for each in binding.subjects or ():
                if each.kind == "ServiceAccount":
                    bound["User", f"system:serviceaccount:{each.namespace or home}:{each.name}"].add(home)
                else:
                    bound[each.kind, each.name].add(home)
        return bound

    def _changed(self, *_: object) -> None:
        self._bound = None
