"""AdmissionReviews in and out, and the JSON Patches in them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

import jsonpatch
import msgspec

from muster.dialects.marks import Invalid
from muster.kube.client import Json
from muster.kube.decoding import decode_object
from muster.kube.objects import Metadata, Slim
from muster.text import printable

T = TypeVar("T")
_NULL = msgspec.Raw(b"null")
_decoder: Callable[[Any], msgspec.json.Decoder[Any]] = cache(msgspec.json.Decoder)


class Caller(Slim, frozen=True):
    username: str = ""
    groups: tuple[str, ...] = ()
    uid: str = ""
    extra: dict[str, tuple[str, ...]] = {}  # Some authorizers decide by these.


class Kind(Slim, frozen=True):
    kind: str = ""
    group: str = ""
    version: str = ""

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}".lstrip("/")


class Options(Slim, frozen=True):
    field_manager: str = ""


class Request(Slim, frozen=True):
    uid: str
    kind: Kind = Kind()
    operation: str = ""
    namespace: str = ""
    user_info: Caller = Caller()
    object: msgspec.Raw = _NULL
    old_object: msgspec.Raw = _NULL
    options: Options | None = None
    dry_run: bool = False

    def read(self, kind: type[T], *, old: bool = False) -> T:
        try:
            found: T = decode_object(_decoder(kind), self.old_object if old else self.object)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise Invalid(f"the {self.kind.kind[:40]!r} object cannot be read: {error}") from None
        return found


@dataclass(slots=True)
class Verdict:
    refusal: str = ""
    warnings: list[str] = field(default_factory=list)
    patch: list[Json] = field(default_factory=list)

    def put(self, pointer: str, value: object) -> None:
        self.patch.append({"op": "add", "path": pointer, "value": value})

    def remove(self, pointer: str) -> None:
        self.patch.append({"op": "remove", "path": pointer})

    def change(self, pointer: str, before: Mapping[str, Any], after: Mapping[str, Any]) -> None:
        """Patches one subtree, which costs a twentieth of diffing the pod. An empty subtree may not exist at all."""
        if not before and after:
            self.put(pointer, after)
        elif before != after:
            for step in jsonpatch.make_patch(before, after):
                self.patch.append({key: pointer + v if key in ("path", "from") else v for key, v in step.items()})

    def annotate(self, pointer: str, meta: Metadata, annotations: Mapping[str, str]) -> None:
        if meta == Metadata() and annotations:  # A template may have no metadata, and a patch needs its parent.
            self.put(pointer, {"annotations": annotations})
        else:
            self.change(f"{pointer}/annotations", meta.annotations, annotations)

    def encode(self, uid: str) -> bytes:
        response: Json = {"uid": uid, "allowed": not self.refusal}
        if self.warnings:
            response["warnings"] = [f"muster: {printable(warning)}" for warning in self.warnings]
        if self.refusal:
            response["status"] = {"code": 403, "reason": "Forbidden", "message": printable(self.refusal)}
        elif self.patch:
            response |= {"patchType": "JSONPatch", "patch": msgspec.json.encode(self.patch)}
        return msgspec.json.encode(
            {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        )
