"""Differences between releases in vLLM's front end, found by looking at the API."""

import vllm

from triton_stencil.compat import (
    chat,
    compiling,
    errors,
    frontend,
    hooks,
    limits,
    lookup,
    tokenizers,
)
from triton_stencil.errors import SetupError

__all__ = ["chat", "compiling", "errors", "frontend", "hooks", "limits", "lookup", "tokenizers"]

if not lookup.find("vllm.sampling_params:StructuredOutputsParams"):
    raise SetupError(f"vLLM {vllm.__version__} is too old for Stencil; use 0.11 or later")
