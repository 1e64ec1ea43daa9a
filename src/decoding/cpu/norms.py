"""vLLM has a kernel that adds and normalises in one pass, but calls it only on a GPU."""

from functools import partial
from typing import Any

import torch

# The kernel takes whole vectors only.
VECTOR_LENGTH = 32


def fuse_norms(model: Any) -> None:
    for layer in model.model.layers:
        for norm in (layer.input_layernorm, layer.post_attention_layernorm):
            if norm.hidden_size % VECTOR_LENGTH == 0:
                norm.forward = partial(_normalise, norm, norm.forward)


def _normalise(norm: Any, forward: Any, states: Any, residual: Any = None) -> Any:
    if residual is None:
        return forward(states)
    torch.ops._C.fused_add_rms_norm(states, residual, norm.weight, norm.variance_epsilon)
    return states, residual
