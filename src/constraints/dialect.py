"""Tells GBNF from Lark, for a grammar sent as a bare string."""

import re
from typing import Literal

# Only comments can stand before the first definition, so no literal is ever looked at.
_GBNF_OPENING = re.compile(r"(?:[\s\ufeff]|(?:#|//)[^\r\n]*+)*+[\w.<>-]++(?:\s|#[^\r\n]*+)*+::=")


def grammar_kind(text: str) -> Literal["gbnf", "lark"]:
    return "gbnf" if _GBNF_OPENING.match(text) else "lark"
