"""The model runners and attention backends that each feature is known to be right on."""

from typing import Any

from triton_stencil.compat import hooks
from triton_stencil.plugin import runner_v2
from triton_stencil.protocol import Feature

RUNNERS = {
    "vllm.v1.worker.gpu_model_runner.GPUModelRunner": "ModelRunnerV1",
    "vllm.v1.worker.cpu_model_runner.CPUModelRunner": "ModelRunnerV1",
    "vllm.v1.worker.gpu.model_runner.GPUModelRunner": "ModelRunnerV2",
    "vllm.v1.worker.cpu.model_runner.CPUModelRunner": "ModelRunnerV2",
}
# These keep all of a request's state in the KV cache, and go on from it with any number of tokens.
RECURRENT_LAYERS = ("MambaMixer2", "ShortConv", "QwenGatedDeltaNetAttention")
# These write the KV of all of a step's rows before any row attends, which a probe relies on.
PROBE_BACKENDS = frozenset(
    {
        "CPUAttentionBackend",
        "FlashAttentionBackend",
        "FlashInferBackend",
        "TritonAttentionBackend",
        "CutlassMLABackend",
        "FlashAttnMLABackend",
        "FlashInferMLABackend",
        "FlashMLABackend",
        "TritonMLABackend",
    }
)
# Attention layers from these packages only call the backend. Others may bring a kernel that reads
# the KV before it is written, as Flint and those with a `monokernel` do in 0.36.
PROBE_MODELS = ("vllm.model_executor.", "transformers.models.")
# The same for DeepSeek V3.2 and V4 on NVIDIA's GPUs, as of 0.36. Their indexers and compressors
# keep each token's state in a slot of its own, and also write a whole step before they read.
SPARSE_BACKENDS = frozenset(
    {
        "DeepseekV32IndexerBackend",
        "FlashAttnMLASparseBackend",
        "FlashAttnMLASparseFA4Backend",
        "FlashInferMLASparseSM120Backend",
        "FlashInferMLASparseSM90Backend",
        "FlashInferMLASparseTRTLLMBackend",
        "FlashMLASparseBackend",
        "CompressorBackend",
        "DeepseekSparseSWAFlashInferBackend",
        "DeepseekSparseSWAFlashMLABackend",
        "DeepseekV4FlashInferMLASparseBackend",
        "DeepseekV4FlashMLABackend",
        "DeepseekV4IndexerBackend",
    }
)
SPARSE_MODELS = (
    "vllm.models.deepseek_v32.attention.",
    "vllm.models.deepseek_v32.nvidia.",
    "vllm.models.deepseek_v4.attention.",
    "vllm.models.deepseek_v4.compressor.",
    "vllm.models.deepseek_v4.nvidia.",
)
FEW_LOGITS_MODELS = (
    "LlamaForCausalLM",
    "MistralForCausalLM",
    "Qwen2ForCausalLM",
    "Qwen3ForCausalLM",
)


def version_of(runner: Any) -> str | None:
    return RUNNERS.get(_class_name(runner))


def obstacles(runner: Any) -> dict[str, str]:
    """Each feature that applies to this worker, and what stands in its way or else ""."""
    version = version_of(runner)
    if version is None:
        unknown = f"the model runner {_class_name(runner)} is not known to be safe"
        return dict.fromkeys((Feature.CONFIDENCE, Feature.JUMPS, Feature.DRAFTS), unknown)
    missing = hooks.missing(owners(runner, version))
    found: dict[str, str] = {
        Feature.JUMPS: missing.get(Feature.JUMPS) or _obstacle_to_jumps(runner)
    }
    found[Feature.CONFIDENCE] = missing.get(Feature.CONFIDENCE) or (
        "sampling is sharded over the workers" if hooks.if_present(runner, "batch_sharder") else ""
    )
    found[Feature.DRAFTS] = (
        found[Feature.JUMPS] or missing.get(Feature.DRAFTS) or _obstacle_to_probes(runner)
    )
    if version == "ModelRunnerV2" and not found[Feature.JUMPS]:
        found[Feature.TAILS] = missing.get(Feature.TAILS) or runner_v2.obstacle_to_tails(runner)
    if version == "ModelRunnerV1" and runner.device.type == "cpu":
        found[Feature.CPU_FIXES] = missing.get(Feature.CPU_FIXES, "")
        if _is_plain_decoder(runner):
            found[Feature.FEW_LOGITS] = missing.get(Feature.FEW_LOGITS, "")
    return found


def owners(runner: Any, version: str) -> dict[str, Any]:
    """What the hooks of a worker's process belong to."""
    found = {"ModelRunner": runner, version: runner, "ModelConfig": runner.model_config}
    if version == "ModelRunnerV1":
        found["InputBatch"] = getattr(runner, "input_batch", None)
    return found


def _obstacle_to_jumps(runner: Any) -> str:
    config = runner.vllm_config
    # V2's stages discard a token that reaches them for a request that was sent again. Without
    # async scheduling, V1's get their tokens from the scheduler.
    is_pipelined = config.parallel_config.pipeline_parallel_size > 1
    if (
        is_pipelined
        and config.scheduler_config.async_scheduling
        and version_of(runner) == "ModelRunnerV1"
    ):
        return "Model Runner V1 runs a pipeline with async scheduling"
    for module in runner.get_model().modules():
        if hasattr(module, "get_state_shape") and type(module).__name__ not in RECURRENT_LAYERS:
            return f"the recurrent layer {_class_name(module)} is not known to be safe"
    return ""


def _obstacle_to_probes(runner: Any) -> str:
    backends = {group.backend.__name__ for groups in runner.attn_groups for group in groups}
    known = PROBE_BACKENDS | SPARSE_BACKENDS if hooks.RELEASE >= (0, 36) else PROBE_BACKENDS
    if not backends or not backends <= known:
        return f"the attention backend {', '.join(sorted(backends))} is not known to be safe"
    for module in runner.get_model().modules():
        attends = any(hasattr(child, "get_attn_backend") for child in module.children())
        if attends and not _class_name(module).startswith(PROBE_MODELS + SPARSE_MODELS):
            return f"the attention layer {_class_name(module)} is not known to be safe"
    return ""


def _is_plain_decoder(runner: Any) -> bool:
    """Whether the model is laid out as Llama is, whole and unchanged, and only sampled from."""
    config = runner.vllm_config
    return (
        type(runner.model).__name__ in FEW_LOGITS_MODELS
        and config.parallel_config.world_size == 1
        and not (config.quant_config or config.lora_config or config.speculative_config)
    )


def _class_name(instance: object) -> str:
    return f"{type(instance).__module__}.{type(instance).__name__}"
