#!/usr/bin/env bash
# The tests and the benchmark, on a machine with an NVIDIA GPU. Usage: ci/gpu.sh [OUTPUT_DIR]
set -euo pipefail
out=$(realpath "${1:-.}")
cd "$(dirname "$0")/.."

nvidia-smi -L
export STENCIL_DEVICE=gpu
# First, since the rest means little if it fails. In bfloat16, because FlashAttention refuses float32:
# logprobs are compared within a tolerance, and an answer may change only at a near tie.
./run ci/differential.sh
./run pytest -m 'long or not long'
./run stencil bench --full --json "$out/bench.json" --chart "$out/bench.png"
./run python ci/overhead.py
