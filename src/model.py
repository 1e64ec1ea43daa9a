"""The class that Triton's Python backend loads."""

import locale
from pathlib import Path
from typing import Any

import triton_python_backend_utils as pb_utils

from triton_stencil.backend.tensors import complete_config

# Triton's stub starts in the ASCII locale, in which torch fails to import.
locale.setlocale(locale.LC_CTYPE, "C.UTF-8")


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config: Any) -> Any:
        complete_config(config)
        return config

    def initialize(self, arguments: dict[str, str]) -> None:
        # Imported late: Triton runs `auto_complete_config` in a process that needs no vLLM.
        from triton_stencil.backend.service import Service
        from triton_stencil.engine.settings import Settings

        settings = Settings.read(Path(pb_utils.get_model_dir()))
        self._service = Service(settings, arguments["model_name"], arguments["model_version"])

    def execute(self, requests: list[Any]) -> None:
        for request in requests:
            self._service.submit(request)

    def finalize(self) -> None:
        self._service.close()
