#!/usr/bin/env bash
# The tests and the benchmark, on a machine with an NVIDIA GPU. Usage: ci/gpu.sh [OUTPUT_DIR]
set -euo pipefail
out=$(realpath "${1:-.}")
cd "$(dirname "$0")/.."

nvidia-smi -L
export STENCIL_DEVICE=gpu
./run pytest -m 'long or not long'
./run ci/differential.sh
./run stencil bench --full --json "$out/bench.json" --chart "$out/bench.png"
./run python ci/overhead.py
