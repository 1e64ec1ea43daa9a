"""vLLM's `worker_extension_cls`: the methods that the engine core calls on each worker."""

from typing import Any

from triton_stencil import compat
from triton_stencil.plugin import runner_v1, runner_v2, runners
from triton_stencil.plugin.masked_logits import LateLogits
from triton_stencil.plugin.ruled_out import RuledOut
from triton_stencil.protocol import Feature


class Extension:
    model_runner: Any
    _stencil_logits: LateLogits | None = None
    _stencil_ruled_out: RuledOut | None = None

    def stencil_survey(self) -> dict[str, str]:
        return runners.obstacles(self.model_runner)

    def stencil_attach(self) -> None:
        runner = self.model_runner
        possible = {feature for feature, why in runners.obstacles(runner).items() if not why}
        # vLLM compiles some functions at their first use, such as the one that ranks logprobs. On
        # a CPU that stalls every request for seconds, and without a compiler it ends the engine.
        if compat.compiling.is_eager_on_cpu(runner.vllm_config):
            compat.compiling.stop_compiling()
        if Feature.CPU_FIXES in possible:
            runner_v1.sample_without_compiling(runner)
            runner_v1.allocate_pipeline_buffers(runner)
            if runner.model_config.enforce_eager:  # A compiled model does not use the kernel.
                runner_v1.rotate_each_head(runner.get_model())
        if Feature.JUMPS in possible and runners.version_of(runner) == "ModelRunnerV1":
            runner_v1.accept_resent_requests(runner)
            runner_v1.seed_by_position(runner)
        if Feature.TAILS in possible:
            runner_v2.accept_tails(runner)

    def stencil_measure_masks(self, quoted: list[int]) -> None:
        runner, version = self.model_runner, runners.version_of(self.model_runner) or ""
        self._stencil_ruled_out = self._stencil_ruled_out or RuledOut(runner, version, quoted)

    def stencil_mask_logits(self) -> None:
        self._stencil_logits = self._stencil_logits or LateLogits(self.model_runner)


SURVEY = Extension.stencil_survey.__name__
ATTACH = Extension.stencil_attach.__name__
MEASURE_MASKS = Extension.stencil_measure_masks.__name__
MASK_LOGITS = Extension.stencil_mask_logits.__name__


def __getattr__(name: str) -> type:
    """Makes the class for a name from `protocol.extension_name`: ours on top of the user's.

    vLLM takes only one extension, and only its name reaches the workers.
    """
    if not name.startswith("Extension+"):
        raise AttributeError(name)
    theirs = compat.lookup.resolve_class(name.removeprefix("Extension+").replace("/", "."))
    return type("Extension", (Extension, theirs), {})
