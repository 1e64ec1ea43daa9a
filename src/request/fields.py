"""How fields are read: nulls are unset, unknown keys are refused, and JSON text is decoded."""

import difflib
import json
import re
from collections.abc import Iterable
from decimal import Decimal
from functools import cache
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    ValidationError,
    model_validator,
)

from triton_stencil import exact_json
from triton_stencil.errors import InvalidRequest

QUOTED_CHARACTERS = 60
# By difflib's ratio: "max_tokens" is this near to "max_new_tokens", "prompt_id" not to "prompt".
NEAR = 0.82
# Making a million lists holds the interpreter lock for half a second.
MAX_BRACKETS = 1_000_000
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def load_json(text: str) -> Any:
    """Raises `ValueError` with a message that is fit for a client."""
    if text.count("[") > MAX_BRACKETS:
        raise ValueError(f"has over {MAX_BRACKETS:,} opening brackets; make it smaller")
    try:
        value = exact_json.loads(text.removeprefix("\ufeff"), object_pairs_hook=_refuse_conflicts)
        if _SURROGATE_ESCAPE.search(text) or _has_surrogate(text):
            _refuse_lone_surrogates(value)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise ValueError(f"is not valid JSON: {error.msg} at {place}") from None
    except RecursionError:
        raise ValueError("is nested too deeply; flatten it") from None
    return value


def _has_surrogate(text: str) -> bool:
    return not text.isascii() and _SURROGATE.search(text) is not None


def _refuse_lone_surrogates(value: Any, place: tuple[str | int, ...] = ()) -> None:
    """JSON can spell half of a surrogate pair, which no tokenizer or tensor can hold."""
    if isinstance(value, str) and _has_surrogate(value):
        where = f" in {_pointer(place)[: 3 * QUOTED_CHARACTERS]}" if place else ""
        raise ValueError(
            f"has a lone surrogate{where}, which is not valid Unicode; send whole characters"
        )
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            _refuse_lone_surrogates(key, (*place, key))
            _refuse_lone_surrogates(item, (*place, key))


def _pointer(place: Iterable[str | int]) -> str:
    return "/".join(quoted(part).strip("'") for part in place)


def _refuse_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        for key, value in pairs:
            if members[key] != value:
                raise ValueError(f"gives {quoted(key)} twice with different values; keep one")
    return members


def quoted(value: Any) -> str:
    text = str(value) if isinstance(value, Decimal) else ascii(value)
    return text if len(text) <= QUOTED_CHARACTERS else f"{text[:QUOTED_CHARACTERS]}..."


def nearest_key(key: str, known: Iterable[str]) -> str | None:
    """The known key that this one may be a misspelling of, if there is one."""
    word, names = key[:QUOTED_CHARACTERS].lower(), list(known)
    # Swapped letters, and camelCase or kebab-case, cost a short key too much of its similarity.
    letters = _letters(word)
    same = [name for name in names if _letters(name) == letters]
    return next(iter(same or difflib.get_close_matches(word, names, 1, NEAR)), None)


def _letters(key: str) -> list[str]:
    return sorted(filter(str.isalnum, key))


def unknown_key(key: str, known: Iterable[str]) -> str:
    nearest = nearest_key(key, known)
    remedy = f"the nearest known key is '{nearest}'" if nearest else "leave it out"
    return f"unknown key {quoted(key)}; {remedy}"


def decoded(value: Any) -> Any:
    return load_json(value) if isinstance(value, str) else value


def one_or_many(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number, not a boolean")
    return value


def _boolean(value: Any) -> bool:
    meaning = {"true": True, "false": False}.get(value.lower()) if isinstance(value, str) else value
    if not isinstance(meaning, bool):
        raise ValueError(f"must be true or false, not {quoted(value)}")
    return meaning


Integer = Annotated[int, BeforeValidator(_not_boolean)]
Number = Annotated[FiniteFloat, BeforeValidator(_not_boolean)]
Boolean = Annotated[bool, BeforeValidator(_boolean)]
# Triton's request parameters hold no arrays or objects, so those may come as JSON text.
OR_JSON_TEXT = BeforeValidator(decoded)
# Only a list's first error is reported, and collecting a million takes seconds.
FAIL_FAST = Field(fail_fast=True)


class Fields(BaseModel):
    """The base of every object that a client sends. It is immutable once validated."""

    model_config = ConfigDict(frozen=True)
    # Keys that clients send and that have no bearing here.
    ignored: ClassVar[tuple[str, ...]] = ()

    @classmethod
    @cache
    def _known_keys(cls) -> tuple[str, ...]:
        return tuple(field.alias or name for name, field in cls.model_fields.items())

    @model_validator(mode="before")
    @classmethod
    def _clean(cls, value: Any) -> Any:
        value = decoded(value)
        if value is None:
            return {}
        if not isinstance(value, dict):
            raise ValueError(f"must be a JSON object, not {quoted(value)}")
        known = cls._known_keys()
        given = {key: item for key, item in value.items() if item is not None}
        for key in given:
            if key not in known and key not in cls.ignored:
                raise ValueError(unknown_key(key, known))
        return given

    @classmethod
    def parse(cls, value: Any, name: str) -> Self:
        """Raises `InvalidRequest`, with the place given as a JSON pointer below `name`."""
        try:
            return cls.model_validate(value)
        except ValidationError as failure:
            error = failure.errors(include_url=False)[0]
        place = f"{name}/{_pointer(error['loc'])}".strip("/")
        if error["type"] == "value_error":
            raise InvalidRequest(f"{place}: {error['ctx']['error']}".removeprefix(": "))
        problem = error["msg"].removeprefix("Input ").removeprefix("Field ")
        sent = "" if error["type"] == "missing" else f" (got {quoted(error['input'])})"
        raise InvalidRequest(f"{place}: {problem}{sent}")
