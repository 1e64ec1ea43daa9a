"""Put the backend into an existing Triton, in place of NVIDIA's vLLM backend."""

import argparse
from pathlib import Path

from triton_stencil.errors import SetupError
from triton_stencil.launch.install import install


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
