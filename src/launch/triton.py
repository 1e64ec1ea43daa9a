"""Sets up the tritonserver in NVIDIA's PyTriton wheel to run this backend."""

import importlib.metadata
import json
import os
import re
import resource
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from triton_stencil.errors import SetupError
from triton_stencil.launch.install import install, is_installed

MODEL_NAME = "vllm_model"
MODEL_CONFIG = 'backend: "vllm"\ninstance_group [{ count: 1, kind: KIND_MODEL }]\n'
STACK_BYTES = 136 << 20
ENGINE_DEFAULTS = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    # On a CPU, oneDNN keeps a kernel for each batch size. Its default of 1,024 takes gigabytes.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64",
    # Otherwise malloc may hand a layer's tensors back to the system, and page them in for the next.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}
# Where NVIDIA's container images have Triton.
IMAGE_ROOT = Path("/opt/tritonserver")


def wheel_path(relative: str) -> Path | None:
    try:
        return Path(str(importlib.metadata.distribution("nvidia-pytriton").locate_file(relative)))
    except importlib.metadata.PackageNotFoundError:
        return None


def triton_command(scratch: Path) -> list[str]:
    """The start of a command that runs Triton. It may keep files under `scratch`."""
    root = wheel_path("pytriton/tritonserver")
    if root is None:
        if not is_installed(IMAGE_ROOT / "backends"):
            raise SetupError(
                "there is no Triton with this backend; install this package with its cpu or gpu "
                f"extra, or run: stencil install {IMAGE_ROOT / 'backends'}"
            )
        return [str(IMAGE_ROOT / "bin" / "tritonserver")]
    stub = root / "python_backend_stubs" / sysconfig.get_python_version()
    if not stub.is_dir():
        raise SetupError(f"Triton's wheel does not support Python {stub.name}; use 3.11 or 3.12")
    backends = scratch / "backends"
    install(backends)
    for folder in (root / "backends" / "python", stub):  # Copies: Triton refuses links.
        shutil.copytree(folder, backends / "python", dirs_exist_ok=True)
    return [str(root / "bin" / "tritonserver"), f"--backend-directory={backends}"]


def known_flags(command: list[str]) -> set[str]:
    """The flags that this Triton lists in its help."""
    run = subprocess.run(
        [command[0], "--help"], capture_output=True, text=True, env=triton_environment()
    )
    return set(re.findall(r"^  (--[\w-]+)", run.stdout + run.stderr, re.MULTILINE))


def make_room_for_large_bodies() -> None:
    """Triton 2.51 copies a form-encoded body, as `curl -d` sends, twice onto a thread's stack.

    With the usual 8 MB of stack, a body of 4 MB would crash it.
    """
    _, hard = resource.getrlimit(resource.RLIMIT_STACK)
    wanted = STACK_BYTES if hard == resource.RLIM_INFINITY else min(STACK_BYTES, hard)
    resource.setrlimit(resource.RLIMIT_STACK, (wanted, hard))


def listening_flags(host: str, ports: dict[str, int]) -> list[str]:
    """`ports` has Triton's three services: http, grpc and metrics."""
    flags = []
    for name, port in ports.items():
        address = host_in_url(host) if name == "grpc" else host
        flags += [f"--{name}-port={port}", f"--{name}-address={address}"]
    return flags


def host_in_url(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def engine_environment() -> dict[str, str]:
    """The environment for anything that runs vLLM."""
    environment = {**ENGINE_DEFAULTS, **os.environ}
    # The stub finds its packages through the first Python on PATH.
    _prepend(environment, "PATH", Path(sys.executable).parent)
    return environment


def triton_environment() -> dict[str, str]:
    environment = engine_environment()
    if libraries := wheel_path("nvidia_pytriton.libs"):
        _prepend(environment, "LD_LIBRARY_PATH", libraries)
        _prepend(environment, "LD_LIBRARY_PATH", sysconfig.get_config_var("LIBDIR"))
    return environment


def _prepend(environment: dict[str, str], name: str, path: Path) -> None:
    environment[name] = os.pathsep.join(filter(None, [str(path), environment.get(name)]))


def write_model(
    repository: Path, settings: dict[str, Any], name: str = MODEL_NAME, config: str = ""
) -> Path:
    """Add a model to a repository, and return the repository."""
    (repository / name / "1").mkdir(parents=True)
    (repository / name / "config.pbtxt").write_text(MODEL_CONFIG + config)
    (repository / name / "1" / "model.json").write_text(json.dumps(settings))
    return repository
