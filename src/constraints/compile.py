"""From a constraint of any kind to its plan and to its final check."""

from collections.abc import Callable

from triton_stencil.constraints.choice import choice_checker, plan_choice
from triton_stencil.constraints.engines import compile_grammar
from triton_stencil.constraints.regex.constraint import plan_regex, regex_checker
from triton_stencil.constraints.types import Constraint, Plan
from triton_stencil.constraints.vocabulary import Vocabulary


def plan_constraint(constraint: Constraint, vocabulary: Vocabulary) -> Plan:
    from triton_stencil.constraints.schema import plan_schema

    match constraint.kind:
        case "json":
            plan = plan_schema(constraint.source, constraint.style)
        case "regex":
            plan = plan_regex(constraint.source)
        case "choice":
            plan = plan_choice(constraint.source)
        case kind:
            plan = Plan(kind, constraint.source)
    compile_grammar(plan.format, plan.grammar, vocabulary)
    return plan


def checker(constraint: Constraint, vocabulary: Vocabulary) -> Callable[[str], None]:
    from triton_stencil.constraints.schema import schema_checker

    match constraint.kind:
        case "json":
            return schema_checker(constraint.source)
        case "regex":
            return regex_checker(constraint.source)
        case "choice":
            return choice_checker(constraint.source)
    return lambda text: None
