"""The `choice` constraint: one of a list of texts."""

from collections.abc import Callable

from triton_stencil.constraints.regex.terminal import OPTIONAL_SPACE
from triton_stencil.constraints.scanner import read_json
from triton_stencil.constraints.schema.grammar import one_of
from triton_stencil.errors import InvalidRequest, Violation
from triton_stencil.matching.plan import Plan


def plan_choice(source: str, spaced: bool) -> Plan:
    choices = _read(source)
    # In one terminal, a choice that starts another cannot mislead the lexer.
    options = one_of(choices)
    spaced &= not any(choice.startswith(" ") for choice in choices)
    grammar = f"start: CHOICE\nCHOICE: {OPTIONAL_SPACE * spaced}({options})\n"
    return Plan("lark", grammar, drops_space=spaced, is_choice=True)


def choice_checker(source: str) -> Callable[[str], None]:
    choices = frozenset(_read(source))

    def check(text: str) -> None:
        if text not in choices:
            raise Violation("the output is not one of the choices")

    return check


def _read(source: str) -> list[str]:
    choices = read_json(source)
    if not isinstance(choices, list) or not choices:
        raise InvalidRequest('expected a list of at least one string, such as ["yes", "no"]')
    for index, choice in enumerate(choices):
        if not isinstance(choice, str):
            raise InvalidRequest(f"/{index}: a choice must be a string; put it in quotes")
        if any("\ud800" <= character <= "\udfff" for character in choice):
            raise InvalidRequest(f"/{index}: half of a surrogate pair is not text; remove it")
    return list(dict.fromkeys(choices))
