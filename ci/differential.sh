#!/usr/bin/env bash
# Compares jump-forward with plain decoding on every model runner and kind of scheduling.
# Run as: ./run ci/differential.sh [DIR]. With DIR it also builds vLLM 0.36 there, and runs on that.
# On a CPU it compares tokens in float32. On a GPU it compares logprobs in bfloat16.
set -euo pipefail
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
failed=0

# Plain answers are recorded once, for all set-ups. A failure does not stop the others.
compare() {
  echo "== $* (at $SECONDS s)"
  if ! "$1" tests/plugin/differential.py "${@:2}" --records "$scratch/plain" 2>"$scratch/log" |
    grep '^{'; then
    tail -n 30 "$scratch/log"
    echo "FAILED: $*"
    failed=1
  fi
}

if PYTHONPATH=tests python -c 'from support.engines import RUNNERS; exit("v1" not in RUNNERS)'; then
  compare python v1 sync
  compare python v1 async
  compare python v1 sync --speculative
  compare python v1 async --speculative
fi
compare python v2 sync
compare python v2 async
recurrent=(indented "replaced tokens" "cached answers" preemption "block ends" --cache dense)
compare python v2 async --random granitemoehybrid "${recurrent[@]}"
compare python v2 async --random lfm2 "${recurrent[@]}"
compare python v2 async --random qwen3_5_text "${recurrent[@]}" --dtype bfloat16 # It has no float32.
compare python v2 async --random llama --stages 2 schema indented "replaced tokens" cancellation

if [ $# -gt 0 ]; then
  python ci/releases.py --keep "$1" --build-only 0.36.0
  export STENCIL_DEVICE=cpu VLLM_TARGET_DEVICE=cpu CUDA_VISIBLE_DEVICES=
  export PYTHONPATH=$PWD/.venv/typed # This checkout's code, whichever one DIR was built from.
  compare "$1/0.36.0/bin/python" v2 sync
  compare "$1/0.36.0/bin/python" v2 async
fi
exit $failed
