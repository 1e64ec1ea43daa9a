"""Sampling parameters that a request leaves out, from the model's generation config."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from triton_stencil import compat
from triton_stencil.errors import InvalidRequest, SetupError
from triton_stencil.request.fields import unknown_key
from triton_stencil.request.sampling import SamplingFields

# The keys of a generation config that vLLM's server applies, with their names in a request.
PARAMETERS = {
    "max_new_tokens": "max_tokens",
    **{name: name for name in ("temperature", "top_p", "top_k", "min_p")},
    **{f"{kind}_penalty": f"{kind}_penalty" for kind in ("repetition", "presence", "frequency")},
}
OVERRIDE = "override_generation_config"
# vLLM's own default, which its server keeps for completions whatever the config says.
PLAIN_MAX_TOKENS = 16


@dataclass(frozen=True)
class Defaults:
    """Default sampling parameters, from the generation config and from model.json."""

    # What vLLM's server would apply.
    of_model: dict[str, Any]
    # The subset that model.json asks for by name. It applies to every request.
    of_operator: dict[str, Any]
    # The operator's `max_new_tokens` also bounds what a request asks for.
    token_limit: int | None

    @classmethod
    def read(cls, llm: Any, settings: dict[str, Any], log: Callable[[str], None]) -> "Defaults":
        """`settings` are the engine's arguments in model.json. Blocks; raises `SetupError`."""
        given = settings.get(OVERRIDE) or {}
        for key in given.keys() - PARAMETERS.keys():
            raise SetupError(f"model.json: {OVERRIDE}: {unknown_key(key, PARAMETERS)}")
        override = _checked({PARAMETERS[key]: value for key, value in given.items()}, OVERRIDE)
        of_model = _checked(compat.frontend.generation_defaults(llm), "generation_config")
        of_model |= override
        source = settings.get("generation_config")
        if of_model.get("top_k", 0) > 0 and compat.limits.top_k_ends_engine(llm):
            problem = "top_k cannot go with speculative_config on a CPU"
            if "top_k" in override:
                raise SetupError(f"model.json: {OVERRIDE}: {problem}; remove either")
            log(f"{problem}, so that of the model's generation config is left out")
            del of_model["top_k"]
        limit = (override if source in (None, "auto", "vllm") else of_model).get("max_tokens")
        return cls(of_model, of_model if source else override, limit)

    def apply(self, sampling: SamplingFields, as_server: bool, is_plain: bool) -> SamplingFields:
        """Fill in the parameters that a request leaves out.

        With `as_server`, all that vLLM's server would fill in; otherwise only the operator's.
        `is_plain` marks a completion with no messages, tools or constraint.
        """
        defaults = self.of_model if as_server else self.of_operator
        if not defaults:
            return sampling
        if is_plain:
            defaults = defaults | {"max_tokens": PLAIN_MAX_TOKENS}
        fields = {key: value for key, value in defaults.items() if getattr(sampling, key) is None}
        if self.token_limit:
            wanted = fields["max_tokens"] if sampling.max_tokens is None else sampling.max_tokens
            fields["max_tokens"] = min(wanted, self.token_limit)
        return sampling.model_copy(update=fields)


def _checked(parameters: dict[str, Any], name: str) -> dict[str, Any]:
    """Validate defaults at load, so that no client is blamed for a bad one later."""
    try:
        return SamplingFields.parse(parameters, name).for_vllm()
    except InvalidRequest as error:
        raise SetupError(f"model.json: {error}; set another value in {OVERRIDE}") from None
