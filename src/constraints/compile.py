"""From a constraint of any kind to its plan and to its final check."""

from collections.abc import Callable

from triton_stencil.constraints.choice import choice_checker, plan_choice
from triton_stencil.constraints.grammar.link_lark import read_lark
from triton_stencil.constraints.grammar.plan import plan_gbnf, plan_lark
from triton_stencil.constraints.grammar.read_gbnf import read_gbnf
from triton_stencil.constraints.grammar.recognizer import grammar_checker
from triton_stencil.constraints.messages import without_noise
from triton_stencil.constraints.regex.constraint import plan_regex, regex_checker
from triton_stencil.constraints.schema import plan_schema, schema_checker
from triton_stencil.constraints.tags.plan import plan_tag, tag_checker
from triton_stencil.constraints.types import Constraint
from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.masks import empty_mask
from triton_stencil.matching.parsers import compile_plan
from triton_stencil.matching.plan import Plan
from triton_stencil.matching.vocabulary import Vocabulary


def plan_constraint(constraint: Constraint, vocabulary: Vocabulary) -> Plan:
    """A plan that its engine has compiled and can start on. Blocks; raises `InvalidRequest`."""
    plan = write_plan(constraint, vocabulary)
    try:
        parser = compile_plan(plan, vocabulary)()
    except InvalidRequest as error:
        raise _past_engine(str(error)) from None
    mask = empty_mask(vocabulary)
    may_be_empty = parser.is_whole()
    parser.fill_mask(mask)
    if parser.failure() and "NoExtension" not in parser.failure():
        raise _past_engine(parser.failure())
    if not may_be_empty and (parser.failure() or not mask.any()):
        raise InvalidRequest("no text satisfies this constraint; remove what contradicts the rest")
    return plan


def checker(constraint: Constraint, vocabulary: Vocabulary) -> Callable[[str], None]:
    """A test of a finished text that uses no grammar engine. The test raises `Violation`."""
    source = constraint.source
    match constraint.kind:
        case "json":
            return schema_checker(source)
        case "regex":
            return regex_checker(source)
        case "choice":
            return choice_checker(source)
        case "gbnf":
            return grammar_checker(read_gbnf(source, vocabulary), vocabulary)
        case "lark":
            return grammar_checker(read_lark(source, vocabulary), vocabulary)
        case "structural_tag":
            return tag_checker(source, vocabulary)


def write_plan(constraint: Constraint, vocabulary: Vocabulary) -> Plan:
    """A plan that no engine has seen yet."""
    source, style = constraint.source, constraint.style
    match constraint.kind:
        case "json":
            return plan_schema(source, style, constraint.spaced)
        case "regex":
            return plan_regex(source, constraint.spaced)
        case "choice":
            return plan_choice(source, constraint.spaced)
        case "gbnf":
            return plan_gbnf(read_gbnf(source, vocabulary))
        case "lark":
            return plan_lark(read_lark(source, vocabulary), style)
        case "structural_tag":
            return plan_tag(source, style, vocabulary)


def _past_engine(reason: str) -> InvalidRequest:
    return InvalidRequest(
        f"the grammar engine cannot enforce this constraint ({without_noise(reason)}); "
        "simplify it, or lower its counts"
    )
