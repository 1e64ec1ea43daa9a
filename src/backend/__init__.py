"""Tensors in, responses out, cancellation and metrics: all that touches `pb_utils`."""
