"""Turns an exception into what the client is told, and logs and counts the server's own faults."""

import traceback
from collections.abc import Callable

from triton_stencil.engine.tally import Tally
from triton_stencil.errors import StencilError


class Faults:
    """The one place where a request's error becomes INTERNAL. Safe to call from any thread."""

    def __init__(self, tally: Tally, log: Callable[[str], None]) -> None:
        self._tally = tally
        self._log = log

    def for_client(self, error: BaseException, request_id: str = "") -> StencilError:
        """Return the error to answer with. If the server is at fault, log and count it first."""
        if isinstance(error, StencilError) and error.code != StencilError.code:
            return error
        self._tally.add("stencil:faults_total")
        self._log((request_id and f"request {request_id}: ") + _describe(error))
        if isinstance(error, StencilError):
            return error
        return StencilError("the server could not finish the request; its log says why")


def _describe(error: BaseException) -> str:
    """The type and frames of an error and its causes. A foreign message may quote a prompt."""
    lines = []
    cause: BaseException | None = error
    while cause is not None:
        message = f": {cause}" if type(cause) is StencilError else ""
        lines += [f"{type(cause).__name__}{message}\n", *traceback.format_tb(cause.__traceback__)]
        cause = cause.__cause__
    return "".join(lines)
