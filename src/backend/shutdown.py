"""Finds out that Triton is shutting down.

Triton calls `finalize` only once the model's requests have ended. Triton 2.51 segfaults if one
outlives its 30 s exit timeout, so we have to notice the shutdown and end them ourselves.
"""

import os
from pathlib import Path

import triton_python_backend_utils as pb_utils

from triton_stencil import DRAIN_VARIABLE


def was_announced() -> bool:
    """Whether `stencil serve` has signalled a shutdown, by creating a file.

    This is known before `is_admitted` holds, since Triton first waits for open HTTP connections.
    """
    return DRAIN_VARIABLE in os.environ and Path(os.environ[DRAIN_VARIABLE]).exists()


def is_admitted() -> bool:
    """Whether Triton itself says that it is stopping. Blocks.

    We ask by calling a model that does not exist, which counts in no model's statistics.
    """
    # `pb_utils.is_model_ready` will not do. At shutdown Triton frees its error before reading it,
    # which corrupts shared memory. It also holds the GIL, which our `is_ready` needs to answer it.
    call = pb_utils.InferenceRequest(model_name="stencil?", inputs=[], requested_output_names=[])
    return "Server not ready" in call.exec().error().message()
