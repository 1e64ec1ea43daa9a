"""Turns on the features that are known to be right in a new engine, and logs the outcome."""

from typing import Any

import vllm
from vllm.logger import init_logger

from triton_stencil.compat import frontend, hooks, tokenizers
from triton_stencil.engine import self_test
from triton_stencil.errors import SetupError
from triton_stencil.protocol import ATTACH, USE, Feature

# Under "vllm", so that it follows the operator's logging set-up.
logger = init_logger("vllm.stencil")
# What builds on each feature that the self-test tries.
BUILT_ON = {
    Feature.JUMPS: (
        Feature.EARLY_JUMPS,
        Feature.SITTING_OUT,
        Feature.TAILS,
        Feature.DRAFTS,
        Feature.FORKS,
    ),
    Feature.DRAFTS: (Feature.FORKS,),
    Feature.CONFIDENCE: (),
}


class SelfTestCrash(Exception):
    """The engine died or hung in the self-test. The next one leaves that feature off."""


def take_over_front_end(llm: Any) -> dict[str, str]:
    """Returns the features that this release leaves off, and why. Raises `SetupError`."""
    owners = frontend.owners(llm)
    missing = hooks.missing(owners)
    _require_constraints(missing.get(Feature.CONSTRAINTS, ""))
    frontend.skip_constraint_validation(llm)
    if "Renderer" in owners and Feature.LARGE_PROMPTS not in missing:
        tokenizers.render_large_prompts_aside(llm)
    return {str(feature): why for feature, why in missing.items()}


def _require_constraints(obstacle: str) -> None:
    if obstacle:
        raise SetupError(f"Stencil cannot enforce constraints: {obstacle}; use a tested release")


class Features:
    """It outlives an engine, so that the self-test runs once for each load of the model."""

    def __init__(self) -> None:
        self._untested = list(BUILT_ON) if hooks.RELEASE > hooks.LAST_TESTED else []
        self._failed: dict[str, str] = {}
        self.on: list[str] = []

    async def turn_on(self, llm: Any) -> None:
        """Raises `SetupError` if constraints cannot be enforced, and `SelfTestCrash`."""
        of_front_end = take_over_front_end(llm)
        obstacles: dict[str, str] = await frontend.call_core(llm, ATTACH)
        _require_constraints(obstacles.pop(Feature.CONSTRAINTS))
        while self._untested:
            if (feature := self._untested.pop(0)) in self._usable(obstacles):
                await self._try(llm, feature, obstacles)
        self.on = self._usable(obstacles)
        await frontend.call_core(llm, USE, self.on)
        for name, why in (of_front_end | obstacles | self._failed).items():
            if why:
                logger.info("Off: %s, because %s.", name, why)
        logger.info("On: %s.", ", ".join([Feature.CONSTRAINTS, *self.on]))

    def _usable(self, obstacles: dict[str, str]) -> list[str]:
        off = {*self._failed}
        off.update(*(BUILT_ON[Feature(feature)] for feature in self._failed))
        return [feature for feature, why in obstacles.items() if not why and feature not in off]

    async def _try(self, llm: Any, feature: Feature, obstacles: dict[str, str]) -> None:
        await frontend.call_core(llm, USE, [])
        plain = await self_test.answer(llm, logprobs=True)
        tried = [usable for usable in self._usable(obstacles) if usable not in self._untested]
        await frontend.call_core(llm, USE, tried)
        self._failed[feature] = f"the self-test failed on vLLM {vllm.__version__}"
        # A request for logprobs does not jump. It gets its forced tokens as drafts.
        kinds = (False, True) if feature == Feature.DRAFTS else (False,)
        is_scored = feature == Feature.CONFIDENCE
        try:
            answers = [await self_test.answer(llm, logprobs, is_scored) for logprobs in kinds]
        except Exception as error:
            raise SelfTestCrash from error
        has_figures = not is_scored or self_test.is_measured(answers[0])
        if has_figures and all(self_test.agree(plain, fast) for fast in answers):
            del self._failed[feature]
        await llm.reset_prefix_cache()  # A feature that failed may have left wrong KV there.
