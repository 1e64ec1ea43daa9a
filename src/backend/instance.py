"""What Triton says about the model instance that it is starting."""

import json
import os
from dataclasses import dataclass

import triton_python_backend_utils as pb_utils


@dataclass(frozen=True)
class Instance:
    """The arguments of `TritonPythonModel.initialize` that we use, typed."""

    model: str
    version: str
    name: str
    decoupled: bool
    # REPORT_CUSTOM_METRICS: "false" turns vLLM's metrics off, and "true" adds the one that only
    # NVIDIA's backend has.
    reports_vllm_metrics: bool
    reports_nvidia_metrics: bool
    # Under KIND_GPU, the device that Triton chose.
    gpu: int | None

    @classmethod
    def read(cls, arguments: dict[str, str]) -> "Instance":
        config = json.loads(arguments["model_config"])
        metrics = config.get("parameters", {}).get("REPORT_CUSTOM_METRICS", {})
        wants_metrics = metrics.get("string_value", "").lower()
        on_gpu = arguments["model_instance_kind"] == "GPU"
        return cls(
            arguments["model_name"],
            arguments["model_version"],
            arguments["model_instance_name"],
            pb_utils.using_decoupled_model_transaction_policy(config),
            wants_metrics != "false",
            wants_metrics == "true",
            int(arguments["model_instance_device_id"]) if on_gpu else None,
        )

    def prepare_environment(self) -> None:
        """Set the variables that vLLM reads when it is imported, so call this first."""
        if self.gpu is not None:
            # Triton's device id is an index into CUDA_VISIBLE_DEVICES, if that is set.
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            device = visible.split(",")[self.gpu] if visible else str(self.gpu)
            os.environ["CUDA_VISIBLE_DEVICES"] = device
        # Forking is unsafe: this process has threads by the time it starts an engine.
        os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
