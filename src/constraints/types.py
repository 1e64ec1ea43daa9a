"""A constraint as the user stated it."""

from dataclasses import dataclass
from typing import Literal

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
