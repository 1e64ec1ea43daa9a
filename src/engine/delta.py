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
    # These describe the choice as a whole.
    num_input_tokens: int = 0
    cumulative_logprob: float = 0.0
    finish_reason: str | None = None

    def extend(self, later: "Delta") -> None:
        self.text += later.text
        self.reasoning += later.reasoning
        for call in later.tool_calls:
            self._add_call(call)
        self.num_tokens += later.num_tokens
        self.num_reasoning_tokens += later.num_reasoning_tokens
        self.logprobs += later.logprobs
        self.num_input_tokens = later.num_input_tokens
        self.cumulative_logprob = later.cumulative_logprob
        self.finish_reason = later.finish_reason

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
            cumulative_logprob=self.cumulative_logprob,
            finish_reason=self.finish_reason,
        )

    def cut_after_quotes(self) -> list["Delta"]:
        """Split the text after each run of quotes. The last part carries the other fields."""
        *texts, last = re.split(r'(?<=")(?=[^"])', self.text)
        if not texts:
            return [self]
        blank = replace(self.emptied(), finish_reason=None)
        return [*(replace(blank, text=text) for text in texts), replace(self, text=last)]


# Called with a choice's index and its new output. It must not block.
Emit = Callable[[int, Delta], None]
