"""Objects on which other providers' keys are ignored, while a near miss of ours is refused."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from pydantic import WrapValidator, model_validator

from triton_stencil.request.fields import Fields, decoded, nearest_key

# Different ones in one field of a request. Looking for a near miss takes 30 µs.
MAX_FOREIGN_KEYS = 1000

# For the field that is being validated: whether a key is foreign to a class.
_verdicts: ContextVar[dict[tuple[type, str], bool]] = ContextVar("verdicts")


def _with_verdicts(value: Any, validate: Callable[[Any], Any]) -> Any:
    token = _verdicts.set({})
    try:
        return validate(value)
    finally:
        _verdicts.reset(token)


# For each field of a request that has `OpenFields` inside it.
FEW_FOREIGN_KEYS = WrapValidator(_with_verdicts)


class OpenFields(Fields):
    """The base of messages, tools and their parts."""

    @model_validator(mode="before")
    @classmethod
    def _clean(cls, value: Any) -> Any:
        if isinstance(value := cls._respelled(decoded(value)), dict):
            foreign = set(filter(cls._is_foreign, value.keys() - cls._known_keys()))
            value = {key: item for key, item in value.items() if key not in foreign}
        return super()._clean(value)  # type: ignore[operator]

    @classmethod
    def _respelled(cls, value: Any) -> Any:
        """The object in the spelling that the fields have."""
        return value

    @classmethod
    def _is_foreign(cls, key: str) -> bool:
        verdicts = _verdicts.get({})
        if (cls, key) not in verdicts:
            if len(verdicts) >= MAX_FOREIGN_KEYS:
                raise ValueError(f"is past {MAX_FOREIGN_KEYS:,} unknown keys; leave them out")
            verdicts[cls, key] = nearest_key(key, cls._known_keys()) is None
        return verdicts[cls, key]
