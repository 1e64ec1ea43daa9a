"""Regexes: one dialect, written out for llguidance and matched without it."""

from triton_stencil.constraints.regex.search import json_string_terminal, searcher
from triton_stencil.constraints.regex.tree import UnsupportedPattern

__all__ = ["UnsupportedPattern", "json_string_terminal", "searcher"]
