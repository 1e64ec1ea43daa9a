"""Put the backend into an existing Triton, in place of NVIDIA's vLLM backend."""

import argparse
from pathlib import Path

from triton_stencil.errors import SetupError

ENTRY_POINT = "from triton_stencil.model import TritonPythonModel  # noqa: F401\n"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "backend_directory",
        type=Path,
        metavar="BACKEND_DIR",
        help="Triton's --backend-directory, such as /opt/tritonserver/backends",
    )


def run(arguments: argparse.Namespace) -> int:
    directory = arguments.backend_directory
    if directory.name == "vllm":
        directory = directory.parent
    try:
        print(f"Wrote {install(directory)}")
    except OSError as error:
        raise SetupError(f"cannot write to {directory}: {error.strerror}") from None
    if not (directory / "python").is_dir():
        print(f"Note: Triton also needs its Python backend in {directory / 'python'}")
    return 0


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
