"""A checked constraint's plan, to vLLM's `StructuredOutputsParams` and back."""

from dataclasses import astuple
from typing import Any

from vllm.sampling_params import StructuredOutputsParams

from triton_stencil.constraints.thinking import Thinking
from triton_stencil.constraints.types import Plan
from triton_stencil.decoding.protocol import KEY


def sampling_fields(plan: Plan, thinking: Thinking | None) -> dict[str, Any]:
    """The fields of `SamplingParams` that make vLLM enforce `plan`."""
    field = "structural_tag" if plan.format == "structural_tag" else "grammar"
    ours = {"format": plan.format, "guard": plan.guard, "keys": plan.keys}
    return {
        "structured_outputs": StructuredOutputsParams(**{field: plan.grammar}),
        "extra_args": {KEY: {**ours, "thinking": thinking and astuple(thinking)}},
    }


def take_plan(params: Any) -> tuple[Plan, Thinking | None]:
    """Remove the plan from `SamplingParams`, which go to the workers again at each jump."""
    structured, params.structured_outputs = params.structured_outputs, None
    ours, params.extra_args = params.extra_args[KEY], None
    grammar = structured.structural_tag or structured.grammar
    plan = Plan(ours["format"], grammar, ours["guard"], keys=tuple(ours["keys"]))
    return plan, Thinking(*ours["thinking"]) if ours["thinking"] else None
