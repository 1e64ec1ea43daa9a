#!/usr/bin/env bash
# Adds Stencil to the Python that a Triton image uses. Usage: install.sh BACKEND_DIR
set -euo pipefail

# Held at the image's versions: pip fails rather than replace one of them.
held=$(mktemp)
trap 'rm -f "$held"' EXIT
python3 - >"$held" <<'PYTHON'
from importlib.metadata import distributions

for package in distributions():
    name = package.name.lower()
    if name.startswith(("vllm", "torch")) or name in ("numpy", "protobuf", "llguidance", "xgrammar"):
        print(f"{name}==={package.version}")
PYTHON

python3 -m pip install --no-cache-dir --constraint "$held" "$(cd "$(dirname "$0")/.." && pwd)[gateway]"
python3 -m triton_stencil install "$1"
