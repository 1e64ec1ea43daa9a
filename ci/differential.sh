#!/usr/bin/env bash
# Compares jump-forward with plain decoding on every model runner and kind of scheduling.
# Run as: ./run ci/differential.sh [DIR]. With DIR it also builds vLLM 0.36 there, and runs on that.
set -euo pipefail
cd "$(dirname "$0")/.."

compare() { echo "== $*"; "$1" tests/plugin/differential.py "${@:2}" 2>&1 | grep -E '^\{|Error'; }

if python -c 'import sys, vllm.v1.worker.gpu_model_runner' 2>/dev/null; then
  compare python v1 sync
  compare python v1 async
  compare python v1 sync --speculative
  compare python v1 async --speculative
fi
compare python v2 sync
compare python v2 async

if [ $# -gt 0 ]; then
  python ci/releases.py --keep "$1" --build-only 0.36.0
  export VLLM_TARGET_DEVICE=cpu CUDA_VISIBLE_DEVICES=
  compare "$1/0.36.0/bin/python" v2 sync
  compare "$1/0.36.0/bin/python" v2 async
fi
