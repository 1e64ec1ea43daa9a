#!/usr/bin/env bash
# Rewrites the hash-pinned requirements from pyproject.toml. Run as: ./run ci/pin.sh [--upgrade]
set -euo pipefail
cd "$(dirname "$0")/.."

pin() {
  uv pip compile --quiet --generate-hashes --no-header --no-annotate --python-version 3.11 \
    --python-platform x86_64-manylinux_2_35 "$@"
}

for device in cpu gpu; do
  pin pyproject.toml --extra "$device" --extra dev --overrides "requirements/$device-overrides.txt" \
    --output-file "requirements/$device.txt" "$@"
done
pin requirements/clients.in --output-file requirements/clients.txt "$@"
echo uv | pin - --output-file requirements/uv.txt "$@"
# The last release that holds a perf_analyzer for glibc 2.35.
echo tritonclient==2.51.0 | pin - --no-deps --output-file requirements/perf-analyzer.txt
