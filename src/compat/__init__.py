"""Every difference between vLLM releases, found by looking at the API."""

import vllm

from triton_stencil.compat import chat, frontend, lookup, runner, scheduling, tokenizers
from triton_stencil.errors import SetupError

__all__ = ["chat", "frontend", "lookup", "runner", "scheduling", "tokenizers"]

if not (scheduling.NewRequestData and lookup.find("vllm.sampling_params:StructuredOutputsParams")):
    raise SetupError(f"vLLM {vllm.__version__} is too old for Stencil; use 0.11 or later")
