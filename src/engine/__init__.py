"""Owns vLLM's `AsyncLLM`, and runs one typed request to checked text."""
