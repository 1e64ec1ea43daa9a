"""Finds vLLM's parts, which move between releases."""

import pkgutil
from contextlib import suppress
from typing import Any


def find(*names: str) -> Any:
    """The first of these that this release has, or None. Each is "module:attribute"."""
    for name in names:
        with suppress(ImportError, AttributeError):
            return pkgutil.resolve_name(name)
    return None


def resolve_class(name: str) -> Any:
    return pkgutil.resolve_name(":".join(name.rsplit(".", 1)))
