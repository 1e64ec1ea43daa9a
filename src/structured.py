"""A checked constraint's plan, to vLLM's `StructuredOutputsParams` and back."""

from typing import Any

from vllm.sampling_params import StructuredOutputsParams

from triton_stencil.constraints.types import Plan
from triton_stencil.decoding.protocol import KEY


def sampling_fields(plan: Plan) -> dict[str, Any]:
    """The fields of `SamplingParams` that make vLLM enforce `plan`."""
    field = "structural_tag" if plan.format == "structural_tag" else "grammar"
    return {
        "structured_outputs": StructuredOutputsParams(**{field: plan.grammar}),
        "extra_args": {KEY: {"format": plan.format, "guard": plan.guard, "keys": plan.keys}},
        # The text must be the very bytes that the grammar matched.
        "skip_special_tokens": False,
        "spaces_between_special_tokens": False,
        "include_stop_str_in_output": False,
    }


def take_plan(params: Any) -> Plan:
    """Remove the plan from `SamplingParams`, which go to the workers again at each jump."""
    structured, params.structured_outputs = params.structured_outputs, None
    ours, params.extra_args = params.extra_args[KEY], None
    grammar = structured.structural_tag or structured.grammar
    return Plan(ours["format"], grammar, ours["guard"], keys=tuple(ours["keys"]))
