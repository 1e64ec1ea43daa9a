"""What Triton's side and the compile workers tell each other."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from triton_stencil.matching.plan import JsonStyle

Kind = Literal["json", "regex", "choice", "gbnf", "lark", "structural_tag"]


@dataclass(frozen=True)
class Constraint:
    """One constraint, whatever its spelling. Equal constraints compile to the same plan."""

    kind: Kind
    # JSON text for a schema, a list of choices or a structural tag. Not yet parsed or trusted.
    source: str
    style: JsonStyle = JsonStyle()
    # The prompt does not end in whitespace, so the model may put some before its answer.
    spaced: bool = False


# A cut may come this many tokens before the latest one that fits, if that gives a better answer.
SPARE_TOKENS = 24


class Cut(NamedTuple):
    """An answer's first `kept` tokens, and ours to put after them."""

    kept: int
    added: list[int]
    # The value is not yet whole, and the model is to write the rest.
    goes_on: bool = False


class CutQuery(NamedTuple):
    """A call of one of `Cutter`'s methods, for an answer with these tokens."""

    constraint: Constraint
    tokens: list[int]
    method: Literal["latest", "at_limit", "out_of_loop"]
    arguments: tuple[int, ...]
    # Lets a worker go on from where an earlier query about the same answer has left it.
    answer_id: str = ""
