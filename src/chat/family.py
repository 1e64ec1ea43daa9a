"""How the served model writes its thoughts and its tool calls."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from triton_stencil import compat
from triton_stencil.chat import markup
from triton_stencil.chat.formats import COMMON_PARSER, CallFormat, call_format, is_known
from triton_stencil.chat.markup import ThoughtMarkup, Thoughts
from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.thinking import Thinking
from triton_stencil.matching.vocabulary import Vocabulary
from triton_stencil.request.chat import ChatFields

# A family goes by the name of vLLM's parser for its calls.
# These `tokenizer_mode`s render a chat by code. vLLM picks them by the model's architecture.
TOKENIZER_MODES = ("deepseek_v32", "deepseek_v4", "deepseek_v41", "kimi_k3")
# By a text that the chat template holds. The first match counts.
TEMPLATE_SIGNS = {
    "<|channel|>analysis": "openai",
    "<|tool_call>": "gemma4",
    "<|tool_call_start|>": "lfm2",
    "<|tool_list_start|>": "lfm2",
    "<minimax:tool_call>": "minimax_m2",
    "<seed:tool_call>": "seed_oss",
    "<|tool_calls_section_begin|>": "kimi_k2",
    "<arg_key>": "glm47",
    "<arg_value>": "glm45",  # Older vLLM releases have only this one.
    "<function=": "qwen3_coder",
    "<tool_call>": "hermes",
    "```json' + '\\n' + tool": "deepseek_v3",
    "<｜tool▁calls▁begin｜>": "deepseek_v31",
    "<|python_start|>": "llama4_pythonic",
    "Environment: ipython": "llama3_json",
    "[TOOL_CALLS]": "mistral",
}
# By how the config's `model_type` begins, where the template shows nothing.
MODEL_TYPES = {
    "gpt_oss": "openai",
    "gemma4": "gemma4",
    "lfm2": "lfm2",
    "llama4": "llama4_pythonic",
    "qwen3_5": "qwen3_coder",
    "glm4_moe": "glm47",
    "glm_moe": "glm47",
    "kimi_k2": "kimi_k2",
    **{mode: mode for mode in ("deepseek_v32", "deepseek_v41", "deepseek_v4")},
}
# Formats that put a header before every answer, and that we cannot read: a sign or a mode.
UNREADABLE = {"<atem:invoke": "Muse", "inkling": "Inkling"}
_OPEN_THOUGHTS = re.compile(rb"<[^/<>]*think[^<>]*>\s*$", re.IGNORECASE)
_TAIL_TOKENS = 12


def tool_parser_for(template: str) -> str | None:
    """The name of vLLM's parser for the calls that a chat template asks for, if there is one."""
    signs = (name for sign, name in TEMPLATE_SIGNS.items() if sign in template)
    return next((name for name in signs if compat.chat.has_tool_parser(name)), None)


@dataclass(frozen=True)
class Family:
    """What is known of the served model's chat format."""

    tokenizer: Any
    vocabulary: Vocabulary
    # None when the model has no format of its own for calls, or none that we know.
    tool_parser: str | None
    # None when it does not reason.
    thoughts: Thoughts | None
    # Why its chat cannot be served, if so.
    obstacle: str | None = None
    # Its template writes calls, in a format that was not recognised.
    has_unknown_calls: bool = False

    @classmethod
    def of(
        cls,
        tokenizer: Any,
        vocabulary: Vocabulary,
        template: str | None,
        tool_parser: str | None,
        reasoning_parser: str | None,
        model_config: Any = None,
    ) -> "Family":
        """`template` and the parsers are model.json's. What it does not name is recognised."""
        template = template or str(getattr(tokenizer, "chat_template", None) or "")
        mode, model_type = compat.chat.mode_and_type(model_config)
        if compat.tokenizers.is_mistral(tokenizer):
            found, usual = "mistral", [markup.THINK, markup.MISTRAL]
        elif mode in TOKENIZER_MODES:
            found, usual = mode if is_known(mode) else "", [markup.THINK]
        else:
            names = [name for sign, name in TEMPLATE_SIGNS.items() if sign in template]
            names += [name for start, name in MODEL_TYPES.items() if model_type.startswith(start)]
            found = next(filter(is_known, names), "")
            usual = markup.markup_in(template)
        parser = tool_parser or found or None
        if own := markup.OWN_MARKUP.get(reasoning_parser or found or tool_parser or ""):
            usual = [own]
        elif reasoning_parser:
            usual = [ThoughtMarkup(*compat.chat.reasoning_markers(reasoning_parser, tokenizer))]
        if found in ("glm45", "glm47"):  # GLM-4.5 breaks the line before it thinks.
            usual = [replace(one, leads=("", "\n")) for one in usual]
        thoughts = _first_spelled(usual, vocabulary, markup.CALL_TOKENS.get(parser or "", ""))
        obstacle = None
        if reasoning_parser and not thoughts:
            obstacle = (
                f"reasoning_parser '{reasoning_parser}' has no single tokens around the thoughts "
                "of this model, which chat needs; remove it from model.json, or send text_input"
            )
        for name in (name for sign, name in UNREADABLE.items() if sign in template or sign == mode):
            obstacle = f"{name}'s chat format is not supported; send text_input"
        is_unknown = parser is None and "tool_calls" in template
        return cls(tokenizer, vocabulary, parser, thoughts, obstacle, is_unknown)

    @cached_property
    def call_format(self) -> CallFormat | None:
        """None if only vLLM's parser knows the format."""
        return call_format(self.tool_parser or COMMON_PARSER, self.tokenizer, self.vocabulary)

    @property
    def summary(self) -> str:
        """What was recognised, for the log."""
        if self.obstacle:
            return f"no chat: {self.obstacle}"
        if self.has_unknown_calls:
            calls = "unknown format, so set tool_call_parser"
        elif self.tool_parser is None:
            calls = f"{COMMON_PARSER} for want of its own format"
        else:
            calls = f"{self.tool_parser}, {'enforced' if self.call_format else 'parsed afterwards'}"
        return f"calls: {calls}; thoughts: {self.thoughts.markup if self.thoughts else 'none'}"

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

    def thinking_for(
        self, prompt: Sequence[int], chat: ChatFields, is_constrained: bool, may_call: bool
    ) -> Thinking | None:
        """How the answer is found after this prompt; None if it begins at once.

        `is_constrained` is whether a grammar will hold. Raises `InvalidRequest`.
        """
        is_chat, thoughts = bool(chat.messages), self.thoughts
        if thoughts is None:
            tail = self.vocabulary.text(prompt[-_TAIL_TOKENS:])
            if is_chat and is_constrained and _OPEN_THOUGHTS.search(tail):
                raise InvalidRequest(
                    "messages: the prompt begins thoughts whose end is no single token that we "
                    'know, so the constraint would hold inside them; send "reasoning_effort": '
                    '"none", or name the model\'s reasoning_parser in model.json'
                )
            return None
        if not (is_chat or is_constrained):
            return None
        has_headers = bool(thoughts.markup.headers)
        if has_headers and may_call and chat.continue_final_message:
            raise InvalidRequest(
                "continue_final_message: this model cannot call a tool once its answer has begun; "
                'set tool_choice to "none"'
            )
        may_begin = is_chat and (thoughts.markup.is_habit or not chat.thinking_is_off)
        may_begin |= has_headers and may_call
        return thoughts.after(
            prompt,
            may_begin=may_begin,
            may_call=may_call,
            is_constrained=is_constrained,
            is_continued=chat.continue_final_message,
        )


def _first_spelled(
    candidates: list[ThoughtMarkup], vocabulary: Vocabulary, call: str
) -> Thoughts | None:
    for candidate in candidates:
        with suppress(LookupError):
            return Thoughts(candidate, vocabulary, call)
    return None
