"""Errors in OpenAI's shape."""

import re
from collections.abc import Callable
from typing import Any

from triton_stencil.errors import StencilError

STATUSES = {
    "INVALID_ARG": 400,
    "UNAUTHENTICATED": 401,
    "NOT_FOUND": 404,
    "METHOD_NOT_ALLOWED": 405,
    "TOO_LARGE": 413,
    "CANCELLED": 499,
    "INTERNAL": 500,
    "UNAVAILABLE": 503,
}
OPENAI_CODES = {"UNAUTHENTICATED": "invalid_api_key", "NOT_FOUND": "not_found"}
# Clients act on these codes, as by trimming a conversation. vLLM tells the cases only in words.
CODES_BY_PHRASE = {
    "maximum context length": "context_length_exceeded",
    "maximum model length": "context_length_exceeded",
    "no such model": "model_not_found",
}
# A message starts with the place of the fault, or quotes the key.
_PLACE = r"[\w/-]+"
_PLACES = re.compile(rf"({_PLACE})(?:(?=: )| and ({_PLACE}))")
_PARAM = re.compile(rf"({_PLACE})(?:: | and )|(?:unknown key )?'({_PLACE})'")


class ApiError(Exception):
    """An error for the client. `code` is one of `STATUSES`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message
        self.status = STATUSES[code]

    @classmethod
    def of(cls, error: StencilError) -> "ApiError":
        return cls(error.code, str(error))

    def renamed(self, own_place: Callable[[str], str]) -> "ApiError":
        """With the places that its message starts with as `own_place` spells them."""
        if not (start := _PLACES.match(self.message)):
            return self
        places = " and ".join(own_place(place) for place in start.groups() if place)
        return ApiError(self.code, places + self.message[start.end() :])

    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        narrower = (code for phrase, code in CODES_BY_PHRASE.items() if phrase in str(self))
        code = next(narrower, OPENAI_CODES.get(self.code, self.code.lower()))
        named = _PARAM.match(self.message) if self.status < 500 else None
        param = named and (named[1] or named[2])
        return {"error": {"message": str(self), "type": kind, "param": param, "code": code}}
