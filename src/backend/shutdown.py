"""Finds out that Triton is shutting down.

Triton tells a backend nothing until its requests end, and crashes if that takes long.
"""

import os
from pathlib import Path

import triton_python_backend_utils as pb_utils

from triton_stencil import DRAIN_VARIABLE


def was_announced() -> bool:
    """Triton waits for open HTTP connections before it admits to stopping. This is known sooner."""
    return DRAIN_VARIABLE in os.environ and Path(os.environ[DRAIN_VARIABLE]).exists()


def is_admitted() -> bool:
    """Blocks. A call to a missing model shows it, and counts in no model's statistics."""
    # Not `is_model_ready`: its error at shutdown is freed before it is read, which corrupts the
    # shared memory, and it holds the GIL that our `is_ready` needs in order to answer it.
    call = pb_utils.InferenceRequest(model_name="stencil?", inputs=[], requested_output_names=[])
    return "Server not ready" in call.exec().error().message()
