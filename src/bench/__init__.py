"""Measures Stencil and vLLM's own server side by side."""
