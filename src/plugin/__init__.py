"""Runs in vLLM's engine and workers: all that touches its scheduler, runner or private names."""
