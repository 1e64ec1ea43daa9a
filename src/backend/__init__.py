"""Tensors in, responses out, cancellation and metrics: everything that touches `pb_utils`."""
