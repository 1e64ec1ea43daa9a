"""Holds an attempt to its budgets: ends its thoughts, its loops, and at the limit its value.

The model is left alone until it has run into a limit, so an answer that fits is untouched. Then
the last tokens are taken back, ours are put in their place, and the model may go on from there.
A stream gets a token only once no cut can come before it.
"""

import asyncio
import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Any

from triton_stencil.constraints.types import SPARE_TOKENS, Cut, CutQuery
from triton_stencil.engine.job import Job
from triton_stencil.engine.job_maker import JobMaker
from triton_stencil.engine.outputs import Edit, Output, generate
from triton_stencil.engine.scores import FORCED_POSITION
from triton_stencil.engine.thought_track import ThoughtTrack
from triton_stencil.errors import DeadEnd, InvalidRequest
from triton_stencil.protocol import WHOLE_AT_LIMIT

# After this many cuts, the next one closes the whole value.
MAX_CUTS = 16
# A stream is not checked while it has this many tokens to spare beside the shortest value.
FAR_TOKENS = 2048
# Converting many more tokens' logprobs in one go would stall the event loop.
TOKENS_AT_ONCE = 256


class Budget:
    """One attempt at one choice."""

    def __init__(self, llm: Any, jobs: JobMaker, job: Job, choice: int, attempt: int) -> None:
        vocabulary = jobs.family.vocabulary
        self._job = job
        self._plans = jobs.plans
        self._vocabulary = vocabulary
        self._generate = partial(generate, llm, job, vocabulary, choice, attempt)
        self._id = uuid.uuid4().hex
        self._track = ThoughtTrack(job.thinking, vocabulary)
        self._tokens: list[int] = []
        self._logprobs: list[Any] = []
        self._sent = 0
        self._edits: list[Edit] = []
        self._cuts = 0
        # The model gets one more turn after it has run out of tokens.
        self._has_run_out = False

    async def outputs(self) -> AsyncGenerator[Output, None]:
        """Like `generate`. The last output has the edits that were made."""
        while True:
            cut = None
            async with aclosing(self._generate(list(self._tokens))) as run:
                async for output in run:
                    self._tokens += output.tokens
                    self._logprobs += output.logprobs
                    self._track.read(self._tokens)
                    if self._cuts:
                        output = output._replace(cached_tokens=0)
                    if (cut := await self._cut_after(output)) or output.finish_reason:
                        break
                    yield self._release(await self._settled(), output)
            if cut:
                self._apply(cut)
                if cut.goes_on and len(self._tokens) < self._job.token_limit:
                    yield self._release(self._sent, output)
                    continue
                output = output._replace(finish_reason="length", stop_reason=None)
            while len(self._tokens) - self._sent > TOKENS_AT_ONCE:
                yield self._release(self._sent + TOKENS_AT_ONCE, output)
                output = output._replace(cached_tokens=0)
                await asyncio.sleep(0)
            yield self._release(len(self._tokens), output)._replace(
                finish_reason=output.finish_reason,
                stop_reason=output.stop_reason,
                edits=tuple(self._edits),
            )
            return

    def _release(self, end: int, output: Output) -> Output:
        start, self._sent = self._sent, max(self._sent, end)
        tokens, logprobs = self._tokens[start:end], self._logprobs[start:end]
        return output._replace(
            tokens=tokens, logprobs=logprobs, finish_reason=None, stop_reason=None
        )

    async def _settled(self) -> int:
        """How many tokens no cut will take back."""
        job, length = self._job, len(self._tokens)
        if job.closing is None:
            return length
        if not (job.streams or job.request.sampling.stop):
            return 0
        room, sampling = job.token_limit - SPARE_TOKENS, job.request.sampling
        if sampling.detects_loops and sampling.repetition_detection:
            # Somewhere in a whole round, a list can end without an item being filled in.
            length -= sampling.repetition_detection.in_last_round(self._tokens)
        if length + job.closing.shortest + FAR_TOKENS <= room:
            return length
        cut = await self._cut_answer("latest", room) or self._cut_thoughts(room)
        return min(length, cut.kept) if cut else 0

    async def _cut_after(self, output: Output) -> Cut | None:
        job, most = self._job, self._job.request.sampling.max_thoughts
        if most is not None and (position := self._track.first_past(most)) is not None:
            if self._cuts > MAX_CUTS:
                raise DeadEnd("thinking_token_budget: the model keeps going back to its thoughts")
            if job.closing is None:
                way = self._track.way_to_answer(position) or []
                return Cut(position, way[: job.token_limit - position], goes_on=True)
            return self._cut_thoughts(job.token_limit, position) or await self._close()
        if job.closing is None or output.stop_reason == WHOLE_AT_LIMIT:
            return None
        if output.finish_reason == "repetition":
            return (self._cuts < MAX_CUTS and await self._end_loop()) or await self._close()
        if output.finish_reason == "length":
            return await self._close()
        return None

    async def _end_loop(self) -> Cut | None:
        detection, limit = self._job.request.sampling.repetition_detection, self._job.token_limit
        assert detection is not None
        start, period = detection.loop_in(self._tokens)
        if (answer := self._track.answer_start) is None:
            return self._cut_thoughts(limit, max(self._sent, start + period))
        return await self._cut_answer("out_of_loop", limit, max(0, start - answer), period)

    async def _close(self) -> Cut:
        assert self._job.closing is not None
        limit = self._job.token_limit
        may_go_on, self._has_run_out = not self._has_run_out and self._cuts < MAX_CUTS, True
        if cut := await self._cut_answer("at_limit", limit, may_go_on):
            return cut
        if may_go_on and (cut := self._cut_thoughts(limit - SPARE_TOKENS)):
            return cut
        if cut := self._cut_thoughts(limit):
            return Cut(cut.kept, cut.added + self._job.closing.shortest_value)
        raise InvalidRequest(
            "max_tokens: what has been streamed cannot be closed within it; allow more tokens"
        )

    async def _cut_answer(self, method: Any, limit: int, *more: int) -> Cut | None:
        """Ask a compile worker. It sees the answer alone, without the thoughts."""
        assert self._job.closing is not None
        if (start := self._track.answer_start) is None:
            return None
        arguments = max(0, self._sent - start), limit - start, *more
        answer, constraint = self._tokens[start:], self._job.closing.constraint
        cut = await self._plans.cut(CutQuery(constraint, answer, method, arguments, self._id))
        return cut and cut._replace(kept=start + cut.kept)

    def _cut_thoughts(self, limit: int, highest: int | None = None) -> Cut | None:
        """The latest end of the thoughts that leaves room for the shortest value."""
        assert self._job.closing is not None
        room = limit - self._job.closing.shortest
        for position, way in self._track.ways_back(
            room if highest is None else highest, self._sent
        ):
            if position + len(way) <= room:
                return Cut(position, way, goes_on=True)
        return None

    def _apply(self, cut: Cut) -> None:
        tokens, start = self._tokens, self._track.answer_start
        self._cuts += 1
        self._edits = [edit.before(cut.kept) for edit in self._edits if edit.start < cut.kept]
        is_in_answer = start is not None and cut.kept >= start and (cut.added or not cut.goes_on)
        # Ending the thoughts changes no value. It only counts if `max_tokens` was the reason.
        if self._job.closing and (is_in_answer or not cut.goes_on or self._has_run_out):
            following = self._vocabulary.text(tokens[cut.kept : cut.kept + SPARE_TOKENS])
            self._edits.append(Edit(cut.kept, cut.kept + len(cut.added), following))
        tokens[cut.kept :] = cut.added
        if self._logprobs:
            self._logprobs[cut.kept :] = [FORCED_POSITION] * len(cut.added)
        self._track.cut(cut.kept)
        self._track.read(tokens)
        if self._job.closing:
            self._require_allowed(cut)

    def _require_allowed(self, cut: Cut) -> None:
        allowed = self._job.request.sampling.allowed_token_ids
        ends = range(cut.kept + 1, len(self._tokens) + 1)
        words = self._job.bad_words.spellings
        if allowed is not None and not {*cut.added} <= {*allowed}:
            name = "allowed_token_ids"
        elif any(self._tokens[end - len(word) : end] == word for end in ends for word in words):
            name = "bad_words"
        else:
            return
        raise InvalidRequest(f"{name}: rules out the tokens that close the answer; loosen it")
