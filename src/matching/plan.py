"""What the compiler hands over: all that is needed to enforce a constraint."""

from dataclasses import dataclass
from typing import Literal

GrammarFormat = Literal["lark", "gbnf", "structural_tag"]


@dataclass(frozen=True)
class JsonStyle:
    """How JSON is written. With no option set, the model lays it out as it likes."""

    whitespace_pattern: str | None = None
    # True is compact JSON. False is what clients send for "unset", so it changes nothing.
    disable_any_whitespace: bool = False
    disable_additional_properties: bool = False
    # Under `disable_any_whitespace`: the model still writes the spaces of `{"a": 1, "b": 2}`, and
    # only the client's text lacks them. Without them a model picks other values.
    hides_spaces: bool = False

    @property
    def is_free(self) -> bool:
        return self.whitespace_pattern is None and not self.disable_any_whitespace


@dataclass(frozen=True)
class Plan:
    """What a grammar engine is given. Lark goes to llguidance, the rest to xgrammar."""

    format: GrammarFormat
    grammar: str
    # Rules that a grammar cannot hold, in the form that `compile_guard` reads.
    guard: str | None = None
    # Only the final check enforces some keyword, so no text may leave before it has passed.
    withhold: bool = False
    # Object keys in their declared order: a hint for drafting the next one.
    keys: tuple[str, ...] = ()
    # For `stencil check`: what was narrowed or left to the final check, and where.
    notes: tuple[str, ...] = ()
    # For a text with JSON in it: the grammar of its plain spelling, which `Outline` reads.
    outline: str | None = None
    style: JsonStyle = JsonStyle()
    # A space at the start of the text is not part of the answer.
    drops_space: bool = False
    # The grammar lists its texts, so an answer holds nothing of a user's own.
    is_choice: bool = False
