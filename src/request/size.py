"""Keeps the work on large requests away from the threads that small ones pass through."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

# Parsing or tokenizing this much takes about as long as one model step.
LARGE_CHARACTERS = 32_000
# What a list's item or an object's member costs, beside its text.
ITEM_CHARACTERS = 16
# Few, since each busy thread takes its turns at the interpreter lock.
THREADS = 2

_Result = TypeVar("_Result")
_threads = ThreadPoolExecutor(THREADS, "stencil-large")


def is_large(value: Any) -> bool:
    """Whether a text, or a tree of lists and dicts, is large. Takes little time at any size."""
    size, unseen = 0, [value]
    while unseen and size <= LARGE_CHARACTERS:
        item = unseen.pop()
        if isinstance(item, str | bytes | bytearray):
            size += len(item)
        elif isinstance(item, dict | list | tuple):
            size += ITEM_CHARACTERS * len(item)
            if size <= LARGE_CHARACTERS:
                unseen += [*item, *item.values()] if isinstance(item, dict) else item
    return size > LARGE_CHARACTERS


async def run_aside(work: Callable[[], _Result]) -> _Result:
    """Not in asyncio's default threads, which small requests need too."""
    return await asyncio.get_running_loop().run_in_executor(_threads, work)


async def run_by_size(subject: Any, work: Callable[[], _Result]) -> _Result:
    """Do `work` at once if `subject` is small, and otherwise off the event loop."""
    return await run_aside(work) if is_large(subject) else work()
