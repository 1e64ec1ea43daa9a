"""Constrained generation for Triton Inference Server, on vLLM."""
