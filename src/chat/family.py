"""How the served model writes its thoughts and its tool calls."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from triton_stencil import compat
from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.thinking import Thinking
from triton_stencil.matching.vocabulary import Vocabulary

# vLLM's parser for a family, by a text that its chat template holds. The first match counts.
TEMPLATE_SIGNS = {
    "<minimax:tool_call>": "minimax_m2",
    "<seed:tool_call>": "seed_oss",
    "<|tool_calls_section_begin|>": "kimi_k2",
    "<arg_key>": "glm47",
    "<function=": "qwen3_coder",
    "<tool_call>": "hermes",
    "```json' + '\\n' + tool": "deepseek_v3",
    "<｜tool▁calls▁begin｜>": "deepseek_v31",
    "<|python_start|>": "llama4_pythonic",
    "Environment: ipython": "llama3_json",
    "[TOOL_CALLS]": "mistral",
}
USUAL_MARKERS = (("<think>", "</think>"), ("[THINK]", "[/THINK]"))
# How far back from the end of a prompt a marker may stand, with only whitespace after it.
TAIL_TOKENS = 4


def tool_parser_for(template: str) -> str | None:
    """The name of vLLM's parser for the calls that a chat template asks for, if there is one."""
    signs = (name for sign, name in TEMPLATE_SIGNS.items() if sign in template)
    return next((name for name in signs if compat.chat.has_tool_parser(name)), None)


@dataclass(frozen=True)
class Family:
    """What is known of the served model's chat format."""

    tokenizer: Any
    vocabulary: Vocabulary
    # None when the model has no format of its own for calls.
    tool_parser: str | None
    # The tokens around its thoughts; None when it does not reason.
    markers: tuple[int, int] | None
    # Why its chat cannot be served, if so.
    obstacle: str | None = None

    @classmethod
    def of(
        cls,
        tokenizer: Any,
        vocabulary: Vocabulary,
        template: str | None,
        tool_parser: str | None,
        reasoning_parser: str | None,
    ) -> "Family":
        """Parsers that model.json does not name are recognised from the chat template."""
        template = template or str(getattr(tokenizer, "chat_template", None) or "")
        is_mistral = compat.tokenizers.is_mistral(tokenizer)
        pairs = [pair for pair in USUAL_MARKERS if is_mistral or pair[1] in template]
        if reasoning_parser:
            pairs = [compat.chat.reasoning_markers(reasoning_parser, tokenizer)]
        ids = [[vocabulary.id_of(text) for text in pair] for pair in pairs]
        markers = next(((a, b) for a, b in ids if a is not None and b is not None), None)
        obstacle = None
        if reasoning_parser and not markers:
            obstacle = (
                f"reasoning_parser '{reasoning_parser}' has no single tokens around the thoughts "
                "of this model, which chat needs; remove it from model.json, or send text_input"
            )
        parser = tool_parser or ("mistral" if is_mistral else tool_parser_for(template))
        return cls(tokenizer, vocabulary, parser, markers, obstacle)

    def require_chat(self) -> None:
        if self.obstacle:
            raise InvalidRequest(f"messages: {self.obstacle}")

    def hidden_tokens(self, skip_special: bool) -> frozenset[int]:
        """The tokens to which vLLM gives no text."""
        return self._skipped if skip_special else self._unused

    @cached_property
    def _unused(self) -> frozenset[int]:
        """A model may have more tokens than its tokenizer."""
        return frozenset(range(len(self.tokenizer), self.vocabulary.size))

    @cached_property
    def _skipped(self) -> frozenset[int]:
        # llguidance also counts as special some tokens that the tokenizer does not skip.
        special, decode = self.vocabulary.special - self._unused, self.tokenizer.decode
        return self._unused | {t for t in special if not decode([t], skip_special_tokens=True)}

    def thinking(self, prompt: Sequence[int], may_begin: bool) -> Thinking | None:
        """Whether the model thinks after this prompt, which may have opened or closed it."""
        if self.markers is None:
            return None
        for token in reversed(prompt[-TAIL_TOKENS:]):
            if token in self.markers:
                return Thinking(*self.markers, begun=True) if token == self.markers[0] else None
            if self.vocabulary.tokens[token].strip():
                break
        return Thinking(*self.markers, begun=False) if may_begin else None
