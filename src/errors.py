"""What a client can be told. A message never holds a traceback or a server path."""

from typing import ClassVar


class StencilError(Exception):
    """An error with a status code. Raised as it is, it reports a fault of the server."""

    code: ClassVar[str] = "INTERNAL"

    def for_client(self) -> str:
        # Triton's streams and /generate lose the code, so the message carries it.
        return f"{self.code}: {self}"


class InvalidRequest(StencilError):
    """The request is at fault. The message names the field, the place and the remedy."""

    code = "INVALID_ARG"


class Violation(InvalidRequest):
    """A generated text does not satisfy its constraint. Another attempt may do better.

    The message may quote that text, so it is never logged. `keyword` is, if it is known.
    """

    def __init__(self, message: str, keyword: str = "") -> None:
        super().__init__(message)
        self.keyword = keyword


class DeadEnd(Violation):
    """The engine could not complete the text, so it never reached the final check."""


class NotFound(StencilError):
    """The request is meant for another model."""

    code = "NOT_FOUND"


class Unavailable(StencilError):
    """The server cannot take the request now; the same request may work later."""

    code = "UNAVAILABLE"


class Cancelled(StencilError):
    """The client cancelled the request, or hung up."""

    code = "CANCELLED"


class SetupError(StencilError):
    """The operator has something to fix: a setting, a file or the machine."""
