"""The entry point that makes Triton load Stencil as its vLLM backend."""

from pathlib import Path

ENTRY_POINT = "from triton_stencil.model import TritonPythonModel  # noqa: F401\n"


def is_installed(backend_directory: Path) -> bool:
    entry_point = backend_directory / "vllm" / "model.py"
    return entry_point.exists() and entry_point.read_text() == ENTRY_POINT


def install(backend_directory: Path) -> Path:
    entry_point = backend_directory / "vllm" / "model.py"
    entry_point.parent.mkdir(parents=True, exist_ok=True)
    kept = entry_point.with_suffix(".py.before-stencil")
    if entry_point.exists() and not kept.exists() and not is_installed(backend_directory):
        entry_point.rename(kept)
    entry_point.write_text(ENTRY_POINT)
    return entry_point
