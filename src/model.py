"""The class that Triton's Python backend loads."""

import locale
from pathlib import Path
from typing import Any

import triton_python_backend_utils as pb_utils

from triton_stencil.backend.instance import Instance
from triton_stencil.backend.tensors import complete_config

# Triton's stub starts in the ASCII locale, in which torch fails to import.
locale.setlocale(locale.LC_CTYPE, "C.UTF-8")


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config: Any) -> Any:
        complete_config(config)
        return config

    def initialize(self, arguments: dict[str, str]) -> None:
        instance = Instance.read(arguments)
        instance.prepare_environment()
        # Imported late: vLLM reads the environment then, and auto-completion needs none of it.
        import triton_stencil.compat  # noqa: F401  First, since it names a vLLM that is too old.
        from triton_stencil.backend.service import Service
        from triton_stencil.engine.settings import Settings

        settings = Settings.read(Path(pb_utils.get_model_dir()), instance.reports_vllm_metrics)
        self._service = Service(instance, settings)

    def is_ready(self) -> bool:
        return self._service.is_ready()

    def execute(self, requests: list[Any]) -> None:
        for request in requests:
            self._service.submit(request)

    def finalize(self) -> None:
        self._service.close()
