"""Every way of writing a constraint, reduced to `Constraint`."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from triton_stencil import exact_json
from triton_stencil.constraints.dialect import grammar_kind
from triton_stencil.constraints.types import Constraint, Kind
from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.plan import JsonStyle
from triton_stencil.request.fields import (
    FAIL_FAST,
    OR_JSON_TEXT,
    Boolean,
    Fields,
    load_json,
    quoted,
)

MAX_CONSTRAINT_CHARACTERS = 8_000_000
ANY_OBJECT = json.dumps({"type": "object"})


def _as_source(value: Any) -> str:
    """One text for a document, whether it came as an object or as JSON text."""
    document = load_json(value) if isinstance(value, str) else value
    if not isinstance(document, dict | bool):
        raise ValueError(f"must be a JSON object, or JSON text of one, not {quoted(document)}")
    try:
        return exact_json.dumps(document, allow_nan=False)
    except RecursionError:
        raise ValueError("is nested too deeply; flatten it") from None


def _must_be_true(value: bool) -> bool:
    if not value:
        raise ValueError("must be true; leave it out for unconstrained text")
    return value


Document = Annotated[str, BeforeValidator(_as_source)]
Choices = Annotated[list[str], Field(min_length=1), FAIL_FAST, OR_JSON_TEXT]


class GrammarField(Fields):
    """A grammar, with the notation that it is in."""

    type: Literal["xgrammar", "gbnf", "ebnf", "lark"]
    value: str

    @property
    def kind(self) -> Kind:
        return "lark" if self.type == "lark" else "gbnf"


def _as_grammar(value: Any) -> Any:
    # No grammar starts with a brace, so such a string is the typed form as JSON text.
    if isinstance(value, str) and not value.lstrip().startswith("{"):
        return {"type": grammar_kind(value), "value": value}
    return value


AnyGrammar = Annotated[GrammarField, BeforeValidator(_as_grammar)]


@dataclass(frozen=True)
class ConstraintSpec:
    """A constraint, and the field that it came in."""

    constraint: Constraint
    field: str = field(compare=False)


class StructuredOutputs(Fields):
    """vLLM's `structured_outputs`, and its older name `guided_decoding`."""

    # vLLM's own dataclasses serialise these. The engine is ours to choose.
    ignored: ClassVar[tuple[str, ...]] = (
        "backend",
        "backend_was_auto",
        "_backend",
        "_backend_was_auto",
        "disable_fallback",
    )
    schema_: Document | None = Field(None, alias="json")
    json_object: Annotated[Boolean, AfterValidator(_must_be_true)] | None = None
    regex: str | None = None
    choice: Choices | None = None
    grammar: AnyGrammar | None = None
    structural_tag: Document | None = None
    whitespace_pattern: str | None = None
    disable_any_whitespace: Boolean = False
    disable_additional_properties: Boolean = False

    def constraints(self, prefix: str) -> Iterator[ConstraintSpec]:
        sources: dict[str, tuple[Kind, str | None]] = {
            "json": ("json", self.schema_),
            "json_object": ("json", ANY_OBJECT if self.json_object else None),
            "regex": ("regex", self.regex),
            "choice": ("choice", json.dumps(self.choice) if self.choice else None),
            "structural_tag": ("structural_tag", self.structural_tag),
        }
        if self.grammar:
            sources["grammar"] = (self.grammar.kind, self.grammar.value)
        for name, (kind, source) in sources.items():
            if source is not None:
                yield ConstraintSpec(Constraint(kind, source), prefix + name)

    def style(self) -> JsonStyle:
        return JsonStyle(
            self.whitespace_pattern, self.disable_any_whitespace, self.disable_additional_properties
        )


class NamedSchema(Fields):
    """The `json_schema` of OpenAI's `response_format`."""

    schema_: Document = Field(alias="schema")
    name: str = ""
    description: str = ""
    # The schema is enforced either way.
    strict: Boolean = True


class ResponseFormat(Fields):
    """OpenAI's `response_format`, with vLLM's structural tags."""

    type: Literal["text", "json_object", "json_schema", "structural_tag"]
    json_schema: NamedSchema | None = None
    # The two formats of structural tags.
    format: dict[str, Any] | None = None
    structures: list[Any] | None = None
    triggers: Annotated[list[str], FAIL_FAST] | None = None

    @model_validator(mode="after")
    def _fits_its_type(self) -> "ResponseFormat":
        if self.type == "json_schema" and self.json_schema is None:
            raise ValueError('type "json_schema" needs "json_schema": {"schema": ...}')
        tag_keys = {"format", "structures", "triggers"}
        own = {"json_schema": {"json_schema"}, "structural_tag": tag_keys}.get(self.type, set())
        for key in self.model_fields_set - own - {"type"}:
            raise ValueError(f"'{key}' does not go with type '{self.type}'; change one of them")
        return self

    def constraints(self) -> Iterator[ConstraintSpec]:
        if self.json_schema:
            schema = Constraint("json", self.json_schema.schema_)
            yield ConstraintSpec(schema, "response_format/json_schema/schema")
        elif self.type == "json_object":
            yield ConstraintSpec(Constraint("json", ANY_OBJECT), "response_format")
        elif self.type == "structural_tag":
            tag = exact_json.dumps({key: value for key, value in self if value is not None})
            yield ConstraintSpec(Constraint("structural_tag", tag), "response_format")


class ConstraintFields(Fields):
    """Every request key that can carry a constraint."""

    structured_outputs: StructuredOutputs | None = None
    guided_decoding: StructuredOutputs | None = None
    guided_json: Document | None = None
    guided_regex: str | None = None
    guided_choice: Choices | None = None
    guided_grammar: AnyGrammar | None = None
    guided_whitespace_pattern: str | None = None
    guided_decoding_backend: str | None = None
    response_format: ResponseFormat | None = None
    grammar: AnyGrammar | None = None

    def constraint_spec(self, defaults: JsonStyle) -> ConstraintSpec | None:
        """The one constraint among the spellings. Raises `InvalidRequest`."""
        flat = StructuredOutputs.model_construct(
            schema_=self.guided_json,
            regex=self.guided_regex,
            choice=self.guided_choice,
            grammar=self.guided_grammar,
            whitespace_pattern=self.guided_whitespace_pattern,
        )
        spellings = {
            "structured_outputs/": self.structured_outputs,
            "guided_decoding/": self.guided_decoding,
            "guided_": flat,
            "": self.grammar and StructuredOutputs.model_construct(grammar=self.grammar),
        }
        given = {prefix: outputs for prefix, outputs in spellings.items() if outputs}
        found = [c for prefix, outputs in given.items() for c in outputs.constraints(prefix)]
        found += self.response_format.constraints() if self.response_format else ()
        styles = {outputs.style() for outputs in given.values()} - {JsonStyle()}
        if len(styles) > 1:
            raise InvalidRequest("the whitespace and property options are given twice; keep one")
        if not found:
            if styles:
                raise InvalidRequest("structured_outputs has options but no constraint; add one")
            return None
        for other in found[1:]:
            if other != found[0]:
                raise InvalidRequest(
                    f"{found[0].field} and {other.field} are different constraints; keep one"
                )
        return _styled(found[0], next(iter(styles), JsonStyle()), defaults)


def _styled(spec: ConstraintSpec, style: JsonStyle, defaults: JsonStyle) -> ConstraintSpec:
    if len(spec.constraint.source) > MAX_CONSTRAINT_CHARACTERS:
        raise InvalidRequest(
            f"{spec.field}: is over the limit of {MAX_CONSTRAINT_CHARACTERS:,} characters; "
            "make it smaller"
        )
    if spec.constraint.kind not in ("json", "structural_tag"):
        return spec
    if style.whitespace_pattern is None and defaults.disable_any_whitespace:
        style = replace(style, disable_any_whitespace=True)
    if defaults.disable_additional_properties:
        style = replace(style, disable_additional_properties=True)
    return ConstraintSpec(replace(spec.constraint, style=style), spec.field)
