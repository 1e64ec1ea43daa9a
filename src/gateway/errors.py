"""Errors in OpenAI's shape."""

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


class ApiError(Exception):
    """An error for the client. `code` is one of `STATUSES`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.status = STATUSES[code]

    @classmethod
    def of(cls, error: StencilError) -> "ApiError":
        return cls(error.code, str(error))

    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        narrower = (code for phrase, code in CODES_BY_PHRASE.items() if phrase in str(self))
        code = next(narrower, OPENAI_CODES.get(self.code, self.code.lower()))
        return {"error": {"message": str(self), "type": kind, "param": None, "code": code}}
