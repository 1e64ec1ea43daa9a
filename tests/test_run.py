"""./run names what a GPU machine lacks, before it installs anything."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
DRIVER, GCC, GXX = "NVIDIA driver 580", "gcc (", "g++ ("


@pytest.mark.parametrize(
    ("driver", "compilers", "lacks"),
    [
        ("575.57.08", ["gcc", "g++"], {DRIVER}),
        ("[N/A]", ["gcc", "g++"], {DRIVER}),
        ("580.65.06", ["gcc"], {GXX}),
        ("1000.1", [], {GCC, GXX}),
    ],
)
def test_what_a_gpu_needs_is_checked_first(tmp_path, driver, compilers, lacks):
    shutil.copy(ROOT / "run", tmp_path)
    (tmp_path / "requirements").symlink_to(ROOT / "requirements")
    programs = tmp_path / "bin"
    programs.mkdir()
    for name in ("bash", "cat", "dirname", "flock", "grep", "sha256sum", "uname"):
        (programs / name).symlink_to(shutil.which(name))
    two_gpus = f'if [ "$1" = -L ]; then echo "GPU 0"; else echo "{driver}"; echo "{driver}"; fi'
    for name, script in (dict.fromkeys(compilers, "") | {"nvidia-smi": two_gpus}).items():
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)
    environment = {"PATH": str(programs), "PYTHON": sys.executable}
    outcome = subprocess.run(
        [tmp_path / "run", "true"], env=environment, capture_output=True, text=True
    )
    assert outcome.returncode == 1
    assert {need for need in (DRIVER, GCC, GXX) if need in outcome.stderr} == lacks
    assert not (tmp_path / ".venv").exists()
