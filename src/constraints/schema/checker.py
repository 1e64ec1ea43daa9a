"""The final check: jsonschema-rs on the schema as the user wrote it, with no grammar involved."""

import json
from collections import Counter
from collections.abc import Callable, Collection
from decimal import Decimal
from functools import cache, reduce
from typing import Any
from urllib.parse import quote

import jsonschema_rs

from triton_stencil.constraints.regex import searcher
from triton_stencil.constraints.schema.document import (
    META_SCHEMAS,
    Document,
    Target,
    declared_draft,
    parse_schema,
    subschemas,
)
from triton_stencil.constraints.schema.formats import FORMATS, format_test
from triton_stencil.constraints.schema.nullable import StandardSchema, may_say_nullable
from triton_stencil.constraints.schema.patterns import require_valid
from triton_stencil.constraints.schema.shapes import SchemaPath, pointer
from triton_stencil.errors import InvalidRequest, Violation

_VALIDATORS: dict[int, tuple[type[jsonschema_rs.Validator], int]] = {
    2020: (jsonschema_rs.Draft202012Validator, jsonschema_rs.Draft202012),
    2019: (jsonschema_rs.Draft201909Validator, jsonschema_rs.Draft201909),
    7: (jsonschema_rs.Draft7Validator, jsonschema_rs.Draft7),
    6: (jsonschema_rs.Draft6Validator, jsonschema_rs.Draft6),
    4: (jsonschema_rs.Draft4Validator, jsonschema_rs.Draft4),
}
# A format holds in every draft, also in those older than its name.
_LATER_FORMATS = {
    draft: {name: format_test(name) for name in FORMATS.keys() - jsonschema_rs.known_formats(code)}
    for draft, (_, code) in _VALIDATORS.items()
}
# For `patternProperties` with look-around. Other patterns never backtrack.
_KEY_PATTERNS = jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000)
OUR_PATTERN = "stencil:pattern"
_URI_PUNCTUATION = "%/:?#@!$&'()*+,;="


def schema_checker(source: str) -> Callable[[str], None]:
    """Return a check that raises `Violation`. Raises `InvalidRequest` for a bad schema."""
    validator, document = build_validator(parse_schema(source))
    standard = None
    if may_say_nullable(source):
        validator, standard = nullable_validator(document)

    def check(text: str) -> None:
        try:
            validator.validate(_DECODER.decode(text))
        except jsonschema_rs.ValidationError as error:
            raise _violation(error, standard) from None
        except (ValueError, ArithmeticError, RecursionError) as error:
            raise Violation(f"the output cannot be read as JSON: {error}") from None

    return check


def _violation(error: jsonschema_rs.ValidationError, standard: StandardSchema | None) -> Violation:
    steps = error.schema_path
    if standard:
        steps, at_wrapper = standard.original_path(steps)
        if at_wrapper and isinstance(error.kind, jsonschema_rs.ValidationErrorKind.AnyOf):
            return _violation(error.kind.context[-1][0], standard)
    *path, keyword = steps or ["false"]
    keyword = "pattern" if keyword == OUR_PATTERN else keyword
    return Violation(
        f"the output at {_pointer(error.instance_path)} breaks `{keyword}` at "
        f"{_pointer([*path, keyword])}: {_shortened(error.message)}",
        str(keyword),
    )


def build_validator(root: Any) -> tuple[jsonschema_rs.Validator, Document]:
    """Without a known `$schema`, the draft is the newest in which the schema is valid."""
    declared = declared_draft(root)
    drafts = [declared] if declared else list(_VALIDATORS)
    try:
        return _build(root, drafts[0]), Document(root, drafts[0])
    except ValueError:
        _mend(Document(root, drafts[0]))
    errors = []
    for draft in drafts:
        try:
            return _build(root, draft), Document(root, draft)
        except ValueError as error:
            errors.append(error)
    raise _refusal(errors[0], Document(root, drafts[0]))


def nullable_validator(document: Document) -> tuple[jsonschema_rs.Validator, StandardSchema]:
    """For a valid document. Raises `InvalidRequest` if the wrappers nest it too deep."""
    standard = StandardSchema(document)
    try:
        return _build(standard.root, document.root.scope.draft), standard
    except ValueError as error:
        raise InvalidRequest(
            f"the schema cannot be read with its `nullable` ({_shortened(str(error))}); "
            'move inner parts to $defs, or add "null" to `type` instead'
        ) from None


def _build(root: Any, draft: int) -> jsonschema_rs.Validator:
    patterns: list[tuple[str, SchemaPath]] = []

    def pattern(parent: Any, value: Any, path: list[str | int]) -> _Pattern:
        if not isinstance(value, str):
            raise ValueError("a pattern is a string")
        patterns.append((value, _place([*path[:-1], "pattern"])))
        return _Pattern(value)

    keywords: dict[str, Any] = dict.fromkeys(("contentEncoding", "contentMediaType"), _Annotation)
    keywords |= {"pattern": pattern, OUR_PATTERN: pattern}
    validator = _VALIDATORS[draft][0](
        root,
        offline=True,
        validate_formats=True,
        formats=_LATER_FORMATS[draft],
        pattern_options=_KEY_PATTERNS,
        keywords=keywords,
    )
    for text, place in patterns:
        require_valid(text, place)
    return validator


class _Pattern:
    """The `pattern` keyword in our regex dialect, in place of the library's."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern

    def validate(self, instance: Any) -> None:
        if isinstance(instance, str) and not searcher(self._pattern)(instance):
            raise ValueError(f"{json.dumps(instance)} does not match {self._pattern}")


class _Annotation:
    """A keyword that only describes a value, and so accepts all."""

    def __init__(self, parent: Any, value: Any, path: list[str | int]) -> None:
        pass

    def validate(self, instance: Any) -> None:
        pass


def _mend(document: Document) -> None:
    """Rewrite, in place, what has one plain meaning but jsonschema-rs would refuse."""
    for schema, _, _ in list(subschemas(document.root)):
        if isinstance(schema.get("$schema"), str) and not declared_draft(schema):
            del schema["$schema"]
        if isinstance(schema.get("$ref"), str):
            schema["$ref"] = quote(schema["$ref"], _URI_PUNCTUATION, errors="replace")
        if schema.get("required") == []:
            del schema["required"]
        # The older meta-schemas would judge a pattern by the library's dialect, not by ours.
        if isinstance(schema.get("pattern"), str):
            schema[OUR_PATTERN] = schema.pop("pattern")


def _refusal(error: ValueError, document: Document) -> InvalidRequest:
    if not isinstance(error, jsonschema_rs.ValidationError):
        return InvalidRequest(f"the schema cannot be read: {_shortened(str(error))}")
    if error.kind.name == "$ref":
        for schema, place, scope in subschemas(document.root):
            if isinstance(schema.get("$ref"), str):
                document.follow(schema["$ref"], (place, "$ref"), scope)
    return _invalid(error, ())


def require_well_formed(target: Target, keywords: Collection[str]) -> None:
    """For a subschema where no meta-schema looks, such as under an unknown keyword."""
    for error in _meta_validator(target.scope.draft).iter_errors(target.schema):
        if any(step in keywords for step in error.instance_path[-1:]):
            raise _invalid(error, target.place)


@cache
def _meta_validator(draft: int) -> jsonschema_rs.Validator:
    root = {"$ref": META_SCHEMAS[draft]}
    return _VALIDATORS[draft][0](root, offline=True, validate_formats=False)


def _invalid(error: jsonschema_rs.ValidationError, place: SchemaPath) -> InvalidRequest:
    path = error.instance_path
    if "type" in path[-2:] and error.kind.name == "anyOf":
        problem = (
            f"{json.dumps(error.instance, default=str)[:80]} is not a type; use one or a list "
            "of string, number, integer, boolean, null, array and object"
        )
    else:
        problem = f"{_shortened(error.message)}; correct it to be valid JSON Schema"
    return InvalidRequest(f"{pointer(_place(path, place))}: {problem}")


def _place(path: list[str | int], top: SchemaPath = ()) -> SchemaPath:
    return reduce(lambda place, step: (place, step), path, top)


def _pointer(path: list[str | int]) -> str:
    return pointer(_place(path))


def _shortened(message: str) -> str:
    # The library quotes the whole value first, and says what is wrong with it last.
    return message if len(message) <= 240 else f"{message[:80]} ... {message[-160:]}"


def _without_repeats(members: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(members)
    if len(value) < len(members):
        [(key, _)] = Counter(key for key, _ in members).most_common(1)
        raise Violation(f"the output has the key {json.dumps(key)} twice in one object")
    return value


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")


_DECODER = json.JSONDecoder(
    parse_float=Decimal, parse_constant=_no_constant, object_pairs_hook=_without_repeats
)
