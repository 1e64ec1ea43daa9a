"""Triton's log. Each call to it blocks, so this module writes from a thread of its own."""

from concurrent.futures import ThreadPoolExecutor

import triton_python_backend_utils as pb_utils

_writer = ThreadPoolExecutor(1, "stencil-log")


def log_warning(message: str) -> None:
    _writer.submit(pb_utils.Logger.log_warn, f"[stencil] {message}")


def log_error(message: str) -> None:
    _writer.submit(pb_utils.Logger.log_error, f"[stencil] {message}")
