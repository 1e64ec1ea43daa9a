"""Turns one attempt's tokens into what the client gets.

tokens -> thoughts -> JSON respelled -> UTF-8 -> calls -> stop strings -> `Delta`
"""

import codecs
from collections import defaultdict
from functools import partial

from triton_stencil.chat.calls import CallReader, text_of
from triton_stencil.chat.family import Family
from triton_stencil.chat.thoughts import ThoughtSplitter
from triton_stencil.engine.delta import Delta
from triton_stencil.engine.job import Job
from triton_stencil.engine.stops import StopScanner, cut_by_stop
from triton_stencil.matching.thinking import Phase

# These decoders are never flushed: as in vLLM, an incomplete last character is left out.
Utf8Decoder = partial(codecs.getincrementaldecoder("utf-8"), "replace")


class TokenReader:
    """Our detokenizer, used in place of vLLM's whenever `Job.reads_tokens` holds."""

    def __init__(self, job: Job, family: Family) -> None:
        sampling = job.request.sampling
        self._job = job
        self._vocabulary = family.vocabulary
        self._splitter = ThoughtSplitter(job.thinking, family.vocabulary) if job.thinking else None
        self._hidden_in_thoughts = family.hidden_tokens(sampling.skip_special_tokens is not False)
        self._hidden_in_answer = job.hidden_tokens(family)
        self._thoughts_utf8, self._answer_utf8 = Utf8Decoder(), Utf8Decoder()
        self._count = 0
        self._transcript = job.new_transcript and job.new_transcript()
        self._drops_space = job.drops_space

        self._stops = sampling.stop or []
        scanner = partial(StopScanner, self._stops, bool(sampling.include_stop_str_in_output))
        self._in_thoughts, self._in_content = scanner(), scanner()
        self._in_arguments: defaultdict[int, StopScanner] = defaultdict(scanner)
        self._follows_call = False
        # The stop string that ended the text, if one did.
        self.stop = ""

        self.calls = CallReader(job.call_plan, family.tokenizer) if job.call_plan else None

    def read(self, tokens: list[int], last: bool) -> Delta:
        """Read the next tokens, EOS excluded. Tokens after a stop string are dropped, uncounted.

        Raises `InvalidRequest` if a stop string cuts a tool call short.
        """
        if not self._stops:
            return self.decode(tokens, last)
        whole = Delta()
        runs = [[token] for token in tokens] or [[]]
        for number, run in enumerate(runs, 1):
            ends = last and number == len(runs)
            delta = self.decode(run, ends)
            self._apply_stops(delta, ends)
            whole.extend(delta)
            if self.stop:
                self._end_calls(ends)
                break
        return whole

    def decode(self, tokens: list[int], last: bool) -> Delta:
        """Like `read`, but with no regard for stop strings."""
        delta = Delta(num_tokens=len(tokens))
        self._count += len(tokens)
        if self._splitter:
            thoughts, tokens = self._splitter.split(tokens, last)
            delta.num_reasoning_tokens = len(thoughts)
            shown = [token for token in thoughts if token not in self._hidden_in_thoughts]
            delta.reasoning = self._thoughts_utf8.decode(self._vocabulary.text(shown))
        if self._hidden_in_answer:
            tokens = [token for token in tokens if token not in self._hidden_in_answer]
        delta.text = self._answer_utf8.decode(self._answer_bytes(tokens, last))
        if self.calls:
            delta.text, delta.tool_calls = self.calls.read(delta.text, last)
        return delta

    def _answer_bytes(self, tokens: list[int], last: bool) -> bytes:
        """The answer's tokens as the client's text. With `last`, no more follow."""
        if transcript := self._transcript:
            return b"".join(map(transcript.read, tokens)) + (transcript.finish() if last else b"")
        text = self._vocabulary.text(tokens)
        if text and self._drops_space:
            text, self._drops_space = text.removeprefix(b" "), False
        return text

    def _apply_stops(self, delta: Delta, last: bool) -> None:
        """Cut one token's delta at a stop string, or hold back the beginning of one."""
        may_stop = self._count > (self._job.request.sampling.min_tokens or 0)
        if self._splitter:
            self._stop_thoughts(delta, self._splitter.phase, may_stop, last)
        if not self.stop:
            self._stop_content(delta, may_stop, last)
        if self.stop:  # Drop calls that begin in this token: they follow the stop string.
            delta.tool_calls = [c for c in delta.tool_calls if c["index"] in self._in_arguments]
        for call in delta.tool_calls:
            scanner = self._in_arguments[call["index"]]
            scanner.feed(text_of(call), may_stop)
            if scanner.found:
                raise cut_by_stop(scanner.found, "tools")

    def _stop_thoughts(self, delta: Delta, phase: Phase, may_stop: bool, last: bool) -> None:
        delta.reasoning = self._in_thoughts.feed(delta.reasoning, may_stop)
        self.stop = self._in_thoughts.found
        if last or phase is not Phase.THOUGHTS:
            delta.reasoning += self._in_thoughts.flush()
        if phase is Phase.GAP and may_stop and (thinking := self._job.thinking):
            # `</think>` is in neither text, but a client may stop on it to get the thoughts alone.
            marker = self._vocabulary.tokens[thinking.end].decode()
            self.stop = marker if marker in self._stops else ""

    def _stop_content(self, delta: Delta, may_stop: bool, last: bool) -> None:
        # Bare whitespace after a call is part of the call's markup, so no stop string ends in it.
        self._follows_call |= bool(delta.tool_calls)
        is_markup = self._follows_call and not delta.text.strip()
        self._follows_call = is_markup or bool(delta.tool_calls)
        delta.text = self._in_content.feed(delta.text, may_stop and not is_markup)
        self.stop = self._in_content.found
        if last or delta.tool_calls:
            delta.text += self._in_content.flush()

    def _end_calls(self, has_read_last: bool) -> None:
        """After a stop string, only the calls that came before it count."""
        if not (self.calls and self._job.call_plan):
            return
        if self._in_arguments:
            if not has_read_last:
                self.calls.read("", True)
        elif self._job.call_plan.required:
            raise cut_by_stop(self.stop, "tools")
        else:
            self.calls = None
