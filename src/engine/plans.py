"""Compiles constraints and runs final checks without blocking the event loop."""

import asyncio
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from cachetools import LRUCache

from triton_stencil.constraints import pool
from triton_stencil.constraints.types import Constraint, Cut, CutQuery
from triton_stencil.constraints.worker import PastLimits
from triton_stencil.engine.tally import Tally
from triton_stencil.errors import InvalidRequest, Violation
from triton_stencil.matching.parsers import NewTranscript, compile_transcript
from triton_stencil.matching.plan import Plan
from triton_stencil.matching.vocabulary import Vocabulary
from triton_stencil.request.spellings import ConstraintSpec

Result = TypeVar("Result")

CACHE_BYTES = 64 << 20
ENTRY_BYTES = 4096
# Counted in the plans' grammar text. A compiled outline takes several times as much memory.
OUTLINE_CACHE_BYTES = 4 << 20
SHORTEST_CACHE_BYTES = 16 << 20
THREADS = pool.QUICK_JOBS + pool.SLOW_JOBS + 4


class Plans:
    """The async face of `WorkerPool`, with a cache. Equal constraints share one compile."""

    def __init__(self, parent: pool.Parent, vocabulary: Vocabulary, tally: Tally) -> None:
        self._pool = pool.WorkerPool(vocabulary.table(), parent=parent)
        self._vocabulary = vocabulary
        self._tally = tally
        # Separate threads, so that a queue of compiles never delays a finished answer.
        self._compile_threads = ThreadPoolExecutor(THREADS, "stencil-compile")
        self._check_threads = ThreadPoolExecutor(THREADS, "stencil-check")
        self._cut_threads = ThreadPoolExecutor(THREADS, "stencil-cut")
        # A plan or the reason for refusing, and the entry's size.
        self._cache: LRUCache[Constraint, tuple[Plan | str, int]]
        self._cache = LRUCache(CACHE_BYTES, getsizeof=lambda entry: entry[1])
        self._compiling: dict[Constraint, asyncio.Task[Plan | str]] = {}
        self._transcripts: LRUCache[Plan, tuple[asyncio.Task[NewTranscript | None], int]]
        self._transcripts = LRUCache(OUTLINE_CACHE_BYTES, getsizeof=lambda entry: entry[1])
        self._shortest: LRUCache[Constraint, tuple[list[int] | None, int]]
        self._shortest = LRUCache(SHORTEST_CACHE_BYTES, getsizeof=lambda entry: entry[1])

    async def plan(self, spec: ConstraintSpec) -> Plan:
        """Raises `InvalidRequest` naming the field, or `Unavailable` if the machine is busy."""
        constraint = spec.constraint
        if entry := self._cache.get(constraint):
            self._tally.add("stencil:constraint_cache_hits_total")
            outcome = entry[0]
        else:
            if constraint not in self._compiling:
                self._compiling[constraint] = asyncio.create_task(self._compile(constraint))
            # Shielded: cancelling one request must not fail the others that wait.
            outcome = await asyncio.shield(self._compiling[constraint])
        if isinstance(outcome, str):
            raise InvalidRequest(f"{spec.field}: {outcome}")
        return outcome

    async def transcripts(self, plan: Plan) -> NewTranscript | None:
        """A factory of the readers that rewrite the plan's JSON in the client's layout, or None."""
        if plan.outline is None:
            return None
        if (entry := self._transcripts.get(plan)) is None:
            work = partial(compile_transcript, plan, self._vocabulary)
            compiling = asyncio.create_task(_in_thread(self._compile_threads, work))
            size = min(ENTRY_BYTES + len(plan.grammar), OUTLINE_CACHE_BYTES // 2)
            entry = self._transcripts[plan] = (compiling, size)
        return await asyncio.shield(entry[0])

    async def check(self, spec: ConstraintSpec, text: str) -> None:
        """The final check of one value. Raises `Violation` naming the field."""
        try:
            await _in_thread(self._check_threads, lambda: self._pool.check(spec.constraint, text))
        except Violation as error:
            keyword = error.keyword or spec.constraint.kind
            raise Violation(f"{spec.field}: {error}", keyword) from None
        except InvalidRequest as error:
            raise type(error)(f"{spec.field}: {error}") from None

    async def cut(self, query: CutQuery) -> Cut | None:
        """None if no whole value fits. Raises `InvalidRequest` if none can be looked for."""
        try:
            return await _in_thread(self._cut_threads, lambda: self._pool.cut(query))
        except InvalidRequest as error:
            raise type(error)(f"on_limit: {error}") from None

    async def shortest(self, constraint: Constraint) -> list[int] | None:
        """The tokens of the shortest value, or None if it is longer than any context."""
        if constraint not in self._shortest:
            cut = await self.cut(CutQuery(constraint, [], "at_limit", (0, sys.maxsize, False)))
            size = ENTRY_BYTES + len(constraint.source) + 8 * len(cut.added if cut else ())
            self._shortest[constraint] = cut and cut.added, min(size, SHORTEST_CACHE_BYTES)
        return self._shortest[constraint][0]

    async def wait_until_ready(self) -> None:
        await self.check(ConstraintSpec(Constraint("json", "{}"), "start-up"), "{}")

    async def _compile(self, constraint: Constraint) -> Plan | str:
        started = time.perf_counter()
        outcome: Plan | str
        try:
            outcome = await _in_thread(self._compile_threads, lambda: self._pool.plan(constraint))
        except PastLimits as refusal:
            return str(refusal)  # Not cached: it may compile when the machine is less busy.
        except InvalidRequest as refusal:
            outcome = str(refusal)
        finally:
            del self._compiling[constraint]
            self._tally.observe("stencil:constraint_compile_seconds", time.perf_counter() - started)
        text = (
            outcome
            if isinstance(outcome, str)
            else f"{outcome.grammar}{outcome.guard}{outcome.outline}"
        )
        size = ENTRY_BYTES + len(constraint.source) + len(text)
        self._cache[constraint] = (outcome, min(size, CACHE_BYTES // 2))
        return outcome

    def close(self) -> None:
        for threads in (self._compile_threads, self._check_threads, self._cut_threads):
            threads.shutdown(wait=False, cancel_futures=True)
        self._pool.close()


async def _in_thread(threads: ThreadPoolExecutor, work: Callable[[], Result]) -> Result:
    return await asyncio.get_running_loop().run_in_executor(threads, work)
