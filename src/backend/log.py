"""Triton's log. Each call blocks, so this module writes from a thread of its own."""

import traceback
from concurrent.futures import ThreadPoolExecutor

import triton_python_backend_utils as pb_utils

from triton_stencil.errors import StencilError

_writer = ThreadPoolExecutor(1, "stencil-log")


def log_warning(message: str) -> None:
    _writer.submit(pb_utils.Logger.log_warn, f"[stencil] {message}")


def log_failure(error: BaseException) -> StencilError:
    """Log an unexpected error, and return the one to give the client."""
    lines = []
    cause: BaseException | None = error
    while cause is not None:  # Frames without messages, which may quote a prompt.
        lines += [f"{type(cause).__name__}\n", *traceback.format_tb(cause.__traceback__)]
        cause = cause.__cause__
    _writer.submit(pb_utils.Logger.log_error, "[stencil] " + "".join(lines))
    return StencilError("the server could not finish the request; its log says why")
