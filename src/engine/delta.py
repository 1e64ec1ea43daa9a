"""What one choice has produced since it last reported."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass
class Delta:
    text: str = ""
    reasoning: str = ""
    # In the shape of OpenAI's streamed calls.
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    num_tokens: int = 0
    # vLLM's `Logprob`s by token id, for each new token.
    logprobs: list[dict[int, Any]] = field(default_factory=list)
    # These describe the choice as a whole.
    num_input_tokens: int = 0
    cumulative_logprob: float = 0.0
    finish_reason: str | None = None

    def extend(self, later: "Delta") -> None:
        self.text += later.text
        self.reasoning += later.reasoning
        self.tool_calls += later.tool_calls
        self.num_tokens += later.num_tokens
        self.logprobs += later.logprobs
        self.num_input_tokens = later.num_input_tokens
        self.cumulative_logprob = later.cumulative_logprob
        self.finish_reason = later.finish_reason

    def emptied(self) -> "Delta":
        return Delta(
            num_input_tokens=self.num_input_tokens,
            cumulative_logprob=self.cumulative_logprob,
            finish_reason=self.finish_reason,
        )

    def cut_after_quotes(self) -> list["Delta"]:
        """Parts that `extend` would join to this. The last carries all but the text."""
        *texts, last = re.split(r'(?<=")(?=[^"])', self.text)
        if not texts:
            return [self]
        blank = replace(self.emptied(), finish_reason=None)
        return [*(replace(blank, text=text) for text in texts), replace(self, text=last)]


# Takes a choice's index and its news. It must not block.
Emit = Callable[[int, Delta], None]
