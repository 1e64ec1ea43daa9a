"""A checked constraint's plan, to vLLM's `StructuredOutputsParams` and back."""

from dataclasses import astuple
from typing import Any

from vllm.sampling_params import StructuredOutputsParams

from triton_stencil.matching.plan import JsonStyle, Plan
from triton_stencil.matching.thinking import Thinking
from triton_stencil.protocol import KEY, Retraction, Scoring

_PLAN_FIELDS = ("format", "guard", "outline", "drops_space", "is_choice")


def sampling_fields(
    plan: Plan,
    thinking: Thinking | None,
    retraction: Retraction | None = None,
    scoring: Scoring = Scoring(),
) -> dict[str, Any]:
    """The fields of `SamplingParams` that make vLLM enforce `plan`."""
    field = "structural_tag" if plan.format == "structural_tag" else "grammar"
    ours = {
        "plan": {name: getattr(plan, name) for name in _PLAN_FIELDS},
        "keys": plan.keys,
        "style": astuple(plan.style),
        "thinking": thinking and astuple(thinking),
        "retraction": retraction and tuple(retraction),
        "scoring": tuple(scoring),
    }
    return {
        "structured_outputs": StructuredOutputsParams(**{field: plan.grammar}),
        "extra_args": {KEY: ours},
    }


def take_plan(params: Any) -> tuple[Plan, Thinking | None, Retraction | None, Scoring]:
    """Remove the plan from `SamplingParams`, which go to the workers again at each jump."""
    structured, params.structured_outputs = params.structured_outputs, None
    ours, params.extra_args = params.extra_args[KEY], None
    grammar = structured.structural_tag or structured.grammar
    plan = Plan(
        grammar=grammar, keys=tuple(ours["keys"]), style=JsonStyle(*ours["style"]), **ours["plan"]
    )
    thinking, retraction = ours["thinking"], ours["retraction"]
    return (
        plan,
        thinking and Thinking(*thinking),
        retraction and Retraction(*retraction),
        Scoring(*ours["scoring"]),
    )
