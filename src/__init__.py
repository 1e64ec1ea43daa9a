"""Constrained generation for Triton Inference Server, on vLLM."""

# Names a file that, once it exists, tells the backend that a shutdown has begun.
DRAIN_VARIABLE = "STENCIL_DRAIN_FILE"
KEY_VARIABLE = "STENCIL_API_KEY"
