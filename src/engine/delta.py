"""What one choice has produced since it last reported."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple


class Logprob(NamedTuple):
    """One candidate for one position."""

    logprob: float
    rank: int
    # The characters that this token completes, as in vLLM. Empty if it only begins one.
    decoded_token: str
    # None for a sampled token that adds no text, such as the end token.
    token_bytes: bytes | None


@dataclass
class Delta:
    """New output of one choice. Deltas that wait to be sent are merged with `extend`."""

    text: str = ""
    reasoning: str = ""
    # In the shape of OpenAI's streamed calls.
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    num_tokens: int = 0
    # Those of `num_tokens` that are thoughts.
    num_reasoning_tokens: int = 0
    # For each new token, the candidates by token id. The sampled one is first.
    logprobs: list[dict[int, Logprob]] = field(default_factory=list)
    # Only if the client asked for them.
    token_ids: list[int] = field(default_factory=list)
    # The outputs that describe the prompt, by name. One delta of a request has them.
    of_prompt: dict[str, str] = field(default_factory=dict)
    # JSON text, in a choice's last delta only.
    confidence: str | None = None
    closed: str | None = None
    # These describe the choice as a whole.
    num_input_tokens: int = 0
    num_cached_tokens: int = 0
    cumulative_logprob: float = 0.0
    finish_reason: str | None = None
    # The stop string, or the one of `stop_token_ids`, that ended it.
    stop_reason: int | str | None = None

    def extend(self, later: "Delta") -> None:
        self.text += later.text
        self.reasoning += later.reasoning
        for call in later.tool_calls:
            self._add_call(call)
        self.num_tokens += later.num_tokens
        self.num_reasoning_tokens += later.num_reasoning_tokens
        self.logprobs += later.logprobs
        self.token_ids += later.token_ids
        self.of_prompt |= later.of_prompt
        self.confidence, self.closed = later.confidence, later.closed
        self.num_input_tokens = later.num_input_tokens
        self.num_cached_tokens = later.num_cached_tokens
        self.cumulative_logprob = later.cumulative_logprob
        self.finish_reason, self.stop_reason = later.finish_reason, later.stop_reason

    def _add_call(self, call: dict[str, Any]) -> None:
        """Keep one entry for each call: many clients read only one from a chunk."""
        for place, known in enumerate(self.tool_calls):
            if known["index"] == call["index"]:
                kind, key = ("custom", "input") if "custom" in call else ("function", "arguments")
                text = "".join(part[kind].get(key, "") for part in (known, call))
                body = call[kind] | known[kind] | {key: text}
                self.tool_calls[place] = call | known | {kind: body}
                return
        self.tool_calls.append(call)

    def emptied(self) -> "Delta":
        """A delta with no new output, which keeps the fields that describe the whole choice."""
        return Delta(
            num_input_tokens=self.num_input_tokens,
            num_cached_tokens=self.num_cached_tokens,
            cumulative_logprob=self.cumulative_logprob,
            finish_reason=self.finish_reason,
            stop_reason=self.stop_reason,
        )

    def cut_after_quotes(self) -> list["Delta"]:
        """Split the text after each run of quotes. The last part carries the tokens."""
        *texts, last = re.split(r'(?<=")(?=[^"])', self.text)
        if not texts:
            return [self]
        blank = replace(self.emptied(), finish_reason=None, stop_reason=None)
        parts = [replace(blank, text=text) for text in texts]
        parts[0].of_prompt = self.of_prompt
        return [*parts, replace(self, text=last, of_prompt={})]


# Called with a choice's index and its new output. It must not block.
Emit = Callable[[int, Delta], None]
