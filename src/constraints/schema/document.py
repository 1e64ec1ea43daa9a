"""Parses a schema's text, and resolves the references inside it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from functools import cache, cached_property
from typing import Any, NamedTuple
from urllib.parse import unquote, urldefrag, urljoin

import jsonschema_rs

from triton_stencil.constraints.schema.shapes import SchemaPath, pointer
from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.spelling.lexer import MAX_EXPONENT

MAX_CHARACTERS = 8 * 2**20
MAX_DEPTH = 250  # Of JSON objects and arrays. jsonschema-rs reads no more than 255.

META_SCHEMAS = {
    **{draft: f"http://json-schema.org/draft-0{draft}/schema#" for draft in (4, 6, 7)},
    2019: "https://json-schema.org/draft/2019-09/schema",
    2020: "https://json-schema.org/draft/2020-12/schema",
}
_ROOT_URI = "https://schema.invalid/root"
_SCHEMA_MAPS = {
    *("properties", "patternProperties", "dependencies", "dependentSchemas"),
    *("definitions", "$defs"),
}
_DATA = {"const", "enum", "default", "examples"}


def parse_schema(source: str) -> Any:
    if len(source) > MAX_CHARACTERS:
        raise InvalidRequest(f"the schema is over {MAX_CHARACTERS >> 20} MB; send a smaller one")
    too_deep = InvalidRequest(
        f"the schema nests over {MAX_DEPTH} objects and arrays deep; move inner parts to $defs"
    )
    try:
        root = _DECODER.decode(source)
    except json.JSONDecodeError as error:
        raise InvalidRequest(
            f"not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}"
        ) from None
    except RecursionError:
        raise too_deep from None
    if not isinstance(root, dict | bool):
        raise InvalidRequest('#: a schema is a JSON object, such as {"type": "string"}')
    if source.count("{") + source.count("[") > MAX_DEPTH and _is_too_deep(root):
        raise too_deep
    return root


def _number(text: str) -> Decimal:
    if len(text.lower().partition("e")[2]) <= 5 and len(text) <= MAX_EXPONENT:
        value = Decimal(text)
        if value.is_finite() and abs(value.adjusted()) <= MAX_EXPONENT:
            return value
    raise InvalidRequest(
        f"the number {text[:40]} is out of range; use a finite one of at most {MAX_EXPONENT} digits"
    )


def _integer(text: str) -> int:
    return int(text if len(text) < MAX_EXPONENT else _number(text))


_DECODER = json.JSONDecoder(parse_float=_number, parse_int=_integer, parse_constant=_number)


def _is_too_deep(root: Any) -> bool:
    level = [root]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for value in level
            for child in (value.values() if type(value) is dict else value)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return False
    return True


def _bare(uri: str) -> str:
    return uri.partition("://")[2].rstrip("#")


_DRAFTS = {_bare(uri): draft for draft, uri in META_SCHEMAS.items()}


def declared_draft(schema: Any) -> int | None:
    uri = schema.get("$schema") if isinstance(schema, dict) else None
    return _DRAFTS.get(_bare(uri)) if isinstance(uri, str) else None


class LexicalScope(NamedTuple):
    """The draft and the base URI that a subschema inherits from the ones around it."""

    draft: int
    base: str = _ROOT_URI

    def enter(self, schema: Any) -> "LexicalScope":
        if not isinstance(schema, dict):
            return self
        draft = declared_draft(schema) or self.draft if "$schema" in schema else self.draft
        name = _identifier(schema, draft)
        if name is None and draft == self.draft:
            return self
        return LexicalScope(draft, _resolve(self.base, name or "")[0])


class Target(NamedTuple):
    """A subschema, with its place in the document and its scope."""

    schema: Any
    place: SchemaPath
    scope: LexicalScope  # Inside `schema`.


def _identifier(schema: Mapping[str, Any], draft: int) -> str | None:
    name = schema.get("id" if draft == 4 else "$id")
    return name if isinstance(name, str) and (draft > 7 or "$ref" not in schema) else None


def _resolve(base: str, reference: str) -> tuple[str, str]:
    if not reference or reference[0] == "#":
        return base, unquote(reference[1:])
    try:
        uri, fragment = urldefrag(urljoin(base, reference))
    except ValueError:
        return reference, ""
    return uri, unquote(fragment)


def subschemas(top: Target) -> Iterator[Target]:
    """Every object that may be a schema: references also point under unknown keywords."""
    stack = [top]
    while stack:
        target = schema, place, scope = stack.pop()
        if not isinstance(schema, dict):
            continue
        yield target
        for keyword, value in reversed(schema.items()):
            at = (place, keyword)
            if keyword in _DATA:
                continue
            if isinstance(value, list):
                stack += [Target(item, (at, n), scope.enter(item)) for n, item in enumerate(value)]
            elif isinstance(value, dict) and keyword in _SCHEMA_MAPS:
                stack += [Target(item, (at, key), scope.enter(item)) for key, item in value.items()]
            elif isinstance(value, dict):
                stack.append(Target(value, at, scope.enter(value)))


class Document:
    """A whole schema, and the one place where its references are resolved. Nothing is fetched."""

    def __init__(self, root: Any, draft: int) -> None:
        self.root = Target(root, (), LexicalScope(draft).enter(root))
        self._dynamic: dict[str, dict[str, Target]] = {}

    def follow(self, reference: object, place: SchemaPath, scope: LexicalScope) -> Target:
        """Resolve a reference that stands at `place`. Raises `InvalidRequest` if it is broken."""
        if not isinstance(reference, str):
            raise InvalidRequest(f'{pointer(place)}: a reference is a string, such as "#/$defs/A"')
        uri, fragment = _resolve(scope.base, reference)
        target = self._resource(uri)
        if target is None:
            raise InvalidRequest(
                f"{pointer(place)}: {reference!r} is outside this schema, and nothing is fetched; "
                'copy its target into $defs and refer to "#/$defs/NAME"'
            )
        if fragment.startswith("/"):
            target = _descend(target, fragment)
        elif fragment:
            target = self._names.get((uri, fragment))
        if target is None or not isinstance(target.schema, dict | bool):
            raise InvalidRequest(
                f"{pointer(place)}: there is no schema at {reference!r}; "
                "define it or correct the reference"
            )
        return target

    def referents(self, target: Target) -> Iterator[tuple[str, Target]]:
        """Each reference keyword of `target`, with what it points to. Broken ones are left out."""
        for keyword in ("$ref", "$dynamicRef"):
            if keyword in target.schema:
                with suppress(InvalidRequest):  # A broken reference is refused where it is used.
                    yield keyword, self.follow(target.schema[keyword], target.place, target.scope)

    def every_subschema(self) -> list[Target]:
        """All subschemas, including those that only a reference shows to be schemas."""
        found: dict[int, Target] = {}
        tops = [self.root]
        for top in tops:
            if id(top.schema) not in found:
                for target in subschemas(top):
                    found[id(target.schema)] = target
                    tops += [referent for _, referent in self.referents(target)]
        return list(found.values())

    def dynamic_anchors(self, base: str) -> Mapping[str, Target]:
        """The `$dynamicAnchor`s of one resource. A `$recursiveAnchor` has the empty name."""
        return self._dynamic.get(base, {}) if self._names else {}

    def _resource(self, uri: str) -> Target | None:
        if uri == self.root.scope.base:
            return self.root
        if (uri, "") not in self._names and (meta := _meta_schema(uri)):
            scope = LexicalScope(declared_draft(meta) or self.root.scope.draft, uri)
            self._index(Target(meta, ((), uri), scope), self._names)
        return self._names.get((uri, ""))

    @cached_property
    def _names(self) -> dict[tuple[str, str], Target]:
        return self._index(self.root, {})

    def _index(
        self, top: Target, names: dict[tuple[str, str], Target]
    ) -> dict[tuple[str, str], Target]:
        for target in subschemas(top):
            schema, _, (draft, base) = target
            names.setdefault((base, ""), target)
            fragment = (_identifier(schema, draft) or "").partition("#")[2]
            dynamic = "" if schema.get("$recursiveAnchor") is True else schema.get("$dynamicAnchor")
            for anchor in (unquote(fragment), schema.get("$anchor"), dynamic):
                if isinstance(anchor, str):
                    names.setdefault((base, anchor), target)
            if isinstance(dynamic, str):
                self._dynamic.setdefault(base, {})[dynamic] = target
        return names


def child_at(value: Any, step: str) -> Any:
    """Take one step of a JSON pointer. Raises `LookupError`, `TypeError` or `ValueError`."""
    return value[int(step) if isinstance(value, list) else _unescaped(step)]


def _unescaped(step: str) -> str:
    return step.replace("~1", "/").replace("~0", "~")


def _descend(target: Target, path: str) -> Target | None:
    schema, place, scope = target
    for step in path.split("/")[1:]:
        try:
            schema = child_at(schema, step)
        except (LookupError, TypeError, ValueError):
            return None
        place, scope = (place, _unescaped(step)), scope.enter(schema)
    return Target(schema, place, scope)


def _meta_schema(uri: str) -> Any:
    """One of the meta-schemas that jsonschema-rs has built in, or None."""
    if not uri.partition("://")[2].startswith("json-schema.org/draft"):
        return None
    for registry in _meta_registries():
        try:
            return registry.resolver("urn:meta").lookup(uri).contents
        except (ValueError, jsonschema_rs.ReferencingError):
            continue
    return None


@cache
def _meta_registries() -> list[jsonschema_rs.Registry]:
    def never_fetch(uri: str) -> None:
        raise LookupError(uri)

    roots = [{"$schema": uri, "$ref": uri} for uri in META_SCHEMAS.values()]
    return [jsonschema_rs.Registry([("urn:meta", root)], retriever=never_fetch) for root in roots]
