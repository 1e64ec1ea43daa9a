"""Tells vLLM's refusal of a request from a fault of the server.

The exception's type is not enough. vLLM 0.11 to 0.24 refuse a request with a plain `ValueError`,
and 0.32 and 0.36 still do in places, but that is also what a bug of ours raises. So an exception
counts as a refusal only around a call that validates the request, and only if it came from inside
vLLM. Any other is left as it is, and reaches the client as INTERNAL.
"""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import takewhile
from typing import Any

from vllm.v1.engine.exceptions import EngineDeadError

from triton_stencil.compat.lookup import find
from triton_stencil.errors import InvalidRequest, StencilError, Unavailable


class PromptTooLong(ValueError):
    """Our early form of vLLM's own refusal. `refusals` treats the two alike."""


@contextmanager
def refusals(field: str = "") -> Iterator[None]:
    """Raise `InvalidRequest`, naming `field`, if vLLM refuses the request in this block."""
    try:
        yield
    except Exception as error:
        if not is_refusal(error):
            raise
        raise InvalidRequest(f"{field}: {error}" if field else str(error)) from None


@contextmanager
def engine_errors(llm: Any, when_dead: str) -> Iterator[None]:
    """Like `refusals`, for `generate` and `encode`. A dead or full engine raises `Unavailable`."""
    with refusals():
        try:
            yield
        except StencilError:
            raise
        except _overload_types():
            raise Unavailable("the engine's queue is full; retry later") from None
        except Exception as error:
            # When vLLM's output handler dies it logs its exception and hands it to every running
            # request. In 0.11 to 0.24 a `ValueError` arrives unwrapped, looking like a refusal.
            if isinstance(error, EngineDeadError) or llm.errored:
                raise Unavailable(when_dead) from None
            raise


def is_refusal(error: Exception) -> bool:
    """Whether an exception that was caught around a validating call blames the request."""
    if isinstance(error, PromptTooLong):
        return True
    packages = [
        frame.f_globals.get("__name__", "").partition(".")[0]
        for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    # Innermost first, back to the last frame of ours.
    called = list(takewhile(lambda package: package != "triton_stencil", reversed(packages)))
    if "vllm" not in called:
        return False
    # vLLM 0.11 lets through what Pillow raises for an image with corrupt pixel data.
    is_bad_image = called[0] == "PIL" and isinstance(error, OSError | SyntaxError)
    return is_bad_image or isinstance(error, refusal_types())


@cache
def refusal_types() -> tuple[type[Exception], ...]:
    """What vLLM raises for a bad request, and chat templates for a conversation they reject."""
    names = (
        "vllm.exceptions:VLLMClientError",
        "jinja2:TemplateError",
        "mistral_common.exceptions:MistralCommonException",
    )
    return (ValueError, *filter(None, map(find, names)))


@cache
def _overload_types() -> tuple[type[Exception], ...]:
    return tuple(filter(None, [find("vllm.exceptions:GracefulHTTPError")]))
