"""A checked constraint's plan, to vLLM's `StructuredOutputsParams` and back."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

from vllm.sampling_params import StructuredOutputsParams

from triton_stencil.constraints.thinking import Thinking
from triton_stencil.constraints.types import JsonStyle, Plan
from triton_stencil.decoding.protocol import KEY

_PLAN_FIELDS = ("format", "guard", "outline", "drops_space")


def sampling_fields(
    plan: Plan, thinking: Thinking | None, kept: Sequence[int] | None = None
) -> dict[str, Any]:
    """The fields of `SamplingParams` that make vLLM enforce `plan`.

    After a retraction, `kept` has the answer's tokens so far, which now end the prompt.
    """
    field = "structural_tag" if plan.format == "structural_tag" else "grammar"
    ours = {
        "plan": {name: getattr(plan, name) for name in _PLAN_FIELDS},
        "keys": plan.keys,
        "style": astuple(plan.style),
        "thinking": thinking and astuple(thinking),
        "kept": kept,
    }
    return {
        "structured_outputs": StructuredOutputsParams(**{field: plan.grammar}),
        "extra_args": {KEY: ours},
    }


def take_plan(params: Any) -> tuple[Plan, Thinking | None, list[int] | None]:
    """Remove the plan from `SamplingParams`, which go to the workers again at each jump."""
    structured, params.structured_outputs = params.structured_outputs, None
    ours, params.extra_args = params.extra_args[KEY], None
    grammar = structured.structural_tag or structured.grammar
    plan = Plan(
        grammar=grammar, keys=tuple(ours["keys"]), style=JsonStyle(*ours["style"]), **ours["plan"]
    )
    return plan, Thinking(*ours["thinking"]) if ours["thinking"] else None, ours["kept"]
