"""Installs Stencil outside the checkout in each documented way, and serves a request with it.

Run as: ./run python ci/check_install.py [PYTHON_FOR_THE_GIT_INSTALL]
It needs about 10 GB of disk, and it installs the last commit from git, not the working tree.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from live import MODEL, ROOT, serving

DEVICE = os.environ.get("STENCIL_DEVICE", "cpu")
OVERRIDES = ROOT / "requirements" / f"{DEVICE}-overrides.txt"


def run(*command: object, **options: object) -> str:
    print("+", *command, flush=True)
    return subprocess.check_output(list(map(str, command)), text=True, **options)


def install(folder: Path, source: str, python: str = sys.executable) -> Path:
    venv = folder / "venv"
    run("uv", "venv", "--clear", "--seed", "--quiet", "--python", python, venv)
    package = f"triton-stencil[{DEVICE}] @ {source}"
    run("uv", "pip", "install", "--quiet", "--python", venv, "--overrides", OVERRIDES, package)
    return venv


def packages(venv: Path) -> set[str]:
    return set(run("uv", "pip", "freeze", "--python", venv).splitlines())


def serve(folder: Path, venv: Path) -> None:
    with serving(
        folder, "--model", MODEL, command=[venv / "bin" / "stencil"], cwd=folder
    ) as server:
        assert server.text("Hi", guided_json={"const": [1]}) == "[1]"
        assert server.text("Hi", grammar='root ::= "ok"') == "ok"
    run(
        venv / "bin" / "python",
        "-c",
        "import triton_stencil.bench.workloads as w; w.BUILT_IN.stat()",
    )


def install_as_the_image_does(folder: Path, venv: Path, source: Path) -> None:
    """The Dockerfile's step, on an environment that has vLLM and nothing of ours."""
    run(
        "uv", "pip", "uninstall", "--python", venv, "triton-stencil", "interegular", "jsonschema-rs"
    )
    before = packages(venv)
    path = f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}"
    run(source / "docker" / "install.sh", folder / "backends", env=os.environ | {"PATH": path})
    changed = before - packages(venv)
    assert not changed, f"the install replaced {changed}"
    assert "triton_stencil.model" in (folder / "backends" / "vllm" / "model.py").read_text()


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        source = folder / "source"
        run("git", "clone", "--quiet", ROOT, source)
        run("uv", "build", "--quiet", "--wheel", "--out-dir", folder, source)
        serve(folder, install(folder, next(folder.glob("*.whl")).as_uri()))
        venv = install(folder, f"git+{ROOT.as_uri()}", *sys.argv[1:])
        serve(folder, venv)
        install_as_the_image_does(folder, venv, source)
        serve(folder, venv)
    print("The wheel, the git URL and the image's install step all work.")


if __name__ == "__main__":
    main()
