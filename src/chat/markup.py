"""The markup around each family's thoughts, and where a prompt leaves the model in it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from triton_stencil.constraints.grammar.tokens import spell
from triton_stencil.matching.thinking import Thinking
from triton_stencil.matching.vocabulary import Vocabulary

# How much whitespace may stand between a marker and the end of a prompt, in tokens.
TAIL_TOKENS = 4
_END_MARKER = re.compile(r"</([\w:]*think[\w:]*)>")


@dataclass(frozen=True)
class ThoughtMarkup:
    """The texts of a `Thinking`. `start` and `end` must be single tokens."""

    start: str
    end: str
    leads: tuple[str, ...] = ("",)
    after_end: str = ""
    headers: tuple[str, ...] = ()
    # Headers of text that is for the user, but is not the answer that a constraint asks for.
    asides: tuple[str, ...] = ()
    label: str = ""
    # The model writes the markup even with thinking off.
    is_habit: bool = False

    def __str__(self) -> str:
        return f"{self.leads[0]}{self.start}...{self.end}"


HARMONY = ThoughtMarkup(
    "<|message|>",
    "<|end|>",
    leads=("<|channel|>analysis",),
    after_end="<|start|>assistant",
    headers=tuple(
        f"<|channel|>final{kind}<|message|>" for kind in ("", " json", " <|constrain|>json")
    ),
    asides=("<|channel|>commentary<|message|>",),
    is_habit=True,
)
GEMMA = ThoughtMarkup("<|channel>", "<channel|>", label="thought\n", is_habit=True)
KIMI_K3 = ThoughtMarkup(
    "<|sep|>",
    "<|close|>",
    leads=("<|open|>think",),
    after_end="think<|sep|>",
    headers=("<|open|>response<|sep|>",),
    is_habit=True,
)
# By the name of vLLM's parser, of calls or of thoughts. Other families have two plain markers.
OWN_MARKUP = {"openai": HARMONY, "openai_gptoss": HARMONY, "gemma4": GEMMA, "kimi_k3": KIMI_K3}
THINK = ThoughtMarkup("<think>", "</think>")
MISTRAL = ThoughtMarkup("[THINK]", "[/THINK]")
# As in vLLM's parsers, a call that these begin inside the thoughts ends the thoughts.
CALL_TOKENS = {
    "gemma4": "<|tool_call>",
    "qwen3_coder": "<tool_call>",
    "kimi_k2": "<|tool_calls_section_begin|>",
}


def markup_in(template: str) -> list[ThoughtMarkup]:
    """The markers that a chat template names."""
    found = [ThoughtMarkup(f"<{name}>", f"</{name}>") for name in _END_MARKER.findall(template)]
    return [*found, MISTRAL] if MISTRAL.end in template else found


class Thoughts:
    """A family's `ThoughtMarkup` in the tokens of one vocabulary."""

    def __init__(self, markup: ThoughtMarkup, vocabulary: Vocabulary, call: str = "") -> None:
        """Raises `LookupError` if the vocabulary has no token for a marker."""
        start, end = vocabulary.id_of(markup.start), vocabulary.id_of(markup.end)
        if start is None or end is None:
            raise LookupError(markup)
        self.markup = markup
        self._vocabulary = vocabulary
        self._asides = [spell(text, vocabulary) for text in markup.asides]
        self._thinking = Thinking(
            start,
            end,
            begun=False,
            leads=[spell(text, vocabulary) for text in markup.leads],
            after_end=spell(markup.after_end, vocabulary),
            headers=[spell(text, vocabulary) for text in markup.headers],
            call=vocabulary.id_of(call),
            label=spell(markup.label, vocabulary),
        )

    def after(
        self,
        prompt: Sequence[int],
        *,
        may_begin: bool,
        may_call: bool,
        is_constrained: bool,
        is_continued: bool,
    ) -> Thinking | None:
        """The markup from where the prompt ends, or None if nothing but the answer can follow."""
        if may_call:  # The grammar of the calls has the answer's headers in it.
            thinking = replace(self._thinking, headers=())
        else:
            headers = [*self._thinking.headers, *([] if is_constrained else self._asides)]
            thinking = replace(self._thinking, headers=headers, call=None)
        ends = self._back_to_markup(prompt) if is_continued else self._back_to_text(prompt)

        def ends_with(run: Sequence[int]) -> bool:
            return any(list(prompt[max(end - len(run), 0) : end]) == list(run) for end in ends)

        labels = ((), thinking.label)
        if any(ends_with([*lead, thinking.start, *x]) for lead in thinking.leads for x in labels):
            return replace(thinking, begun=True)
        if any(map(ends_with, self._thinking.headers)):
            return replace(thinking, closed=True) if thinking.headers else None
        is_closed = not thinking.after_end and ends_with([thinking.end])
        if is_closed and may_call and prompt[-1] == thinking.end:
            return replace(thinking, closed=True)  # Line breaks may come before a call.
        return thinking if may_begin and not (is_closed or is_continued) else None

    def _back_to_text(self, prompt: Sequence[int]) -> range:
        """The prompt's length, and its lengths without some of the whitespace at its end."""
        tail = [self._vocabulary.tokens[token] for token in reversed(prompt[-TAIL_TOKENS:])]
        blank = next((count for count, text in enumerate(tail) if text.strip()), len(tail))
        return range(len(prompt) - blank, len(prompt) + 1)

    def _back_to_markup(self, prompt: Sequence[int]) -> list[int]:
        """The prompt's length without the message that the model is to go on with."""
        markup = self._vocabulary.special | {self._thinking.start, self._thinking.end}
        return [next((end for end in range(len(prompt), 0, -1) if prompt[end - 1] in markup), 0)]
