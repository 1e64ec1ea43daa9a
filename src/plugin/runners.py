"""A worker's model runner."""

from typing import Any

import torch

from triton_stencil.compat.lookup import find


def is_model_runner_v1(runner: Any) -> bool:
    return hasattr(runner, "_update_states")


def is_plain_cpu_decoder(runner: Any) -> bool:
    """Whether the model is laid out as Llama is, whole and unchanged, and only sampled from."""
    config = runner.vllm_config
    families = ("Llama", "Mistral", "Qwen2", "Qwen3")
    return (
        is_model_runner_v1(runner)
        and runner.device.type == "cpu"
        and type(runner.model).__name__ in (f"{family}ForCausalLM" for family in families)
        and config.model_config.runner_type == "generate"
        and config.parallel_config.world_size == 1
        and not (config.quant_config or config.lora_config or config.speculative_config)
    )


def sample_without_compiling(runner: Any) -> None:
    """The same for Model Runner V1's sampler alone, which leaves a compiled model as it is."""
    sample = runner._sample

    def sample_eagerly(*args: Any, **kwargs: Any) -> Any:
        with torch.compiler.set_stance("force_eager"):
            return sample(*args, **kwargs)

    runner._sample = sample_eagerly


def is_first_pipeline_stage() -> bool:
    return bool(find("vllm.distributed:get_pp_group")().is_first_rank)
