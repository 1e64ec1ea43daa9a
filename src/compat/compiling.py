"""`torch.compile`, which vLLM leaves to the first use of some functions."""

from typing import Any

import torch


def is_eager_on_cpu(config: Any) -> bool:
    return config.device_config.device_type == "cpu" and bool(config.model_config.enforce_eager)


def stop_compiling() -> None:
    """From now on, each function under `torch.compile` in this process runs as it is written."""
    torch.compiler.set_stance("force_eager")
