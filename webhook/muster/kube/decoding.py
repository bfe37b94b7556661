"""Decodes JSON that holds users' objects. The API server takes some things that msgspec does not."""

import re
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

_DEEPEST = 100
_TOKENS = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[\[\]{}]')


def decode(decoder: msgspec.json.Decoder[T], body: bytes | msgspec.Raw) -> T:
    """Decodes JSON of any depth. Go nests up to 10,000 levels, but nothing that muster reads is below level 100."""
    try:
        return decoder.decode(body)
    except RecursionError:
        return decoder.decode(_shallow(bytes(body)))


def _shallow(body: bytes) -> bytes:
    """Returns the JSON with null in place of whatever is nested too deeply."""
    kept, start, depth = [], 0, 0
    for token in _TOKENS.finditer(body):
        if token[0] in b"[{":
            depth += 1
            if depth == _DEEPEST:
                kept.append(body[start : token.start()])
        elif token[0] in b"]}":
            depth -= 1
            if depth == _DEEPEST - 1:
                kept.append(b"null")
                start = token.end()
    return b"".join(kept) + (body[start:] if depth < _DEEPEST else b"")


def decode_object(decoder: msgspec.json.Decoder[T], body: bytes | msgspec.Raw) -> T:
    """Decodes an object. If its metadata has times that Python rejects, which a user can cause, they are dropped."""
    try:
        return decode(decoder, body)
    except msgspec.ValidationError as error:
        if not any(f"$.metadata.{key}" in str(error) for key in ("managedFields", "deletionTimestamp")):
            raise
    found = decode(msgspec.json.Decoder(dict[str, Any]), body)
    found["metadata"] |= {"managedFields": [], "deletionTimestamp": None}
    return decoder.decode(msgspec.json.encode(found))
