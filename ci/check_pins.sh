#!/usr/bin/env bash
# Checks that both sets of pins resolve, whole, on both Pythons. Run as: ./run ci/check_pins.sh
set -euo pipefail
cd "$(dirname "$0")/.."

for device in cpu gpu; do
  pins=$(grep -oE '^[a-z0-9_.-]+==[^ ]+' "requirements/$device.txt")
  for python in 3.11 3.12; do
    needed=$(uv pip compile --quiet --no-header --no-annotate pyproject.toml \
      --extra "$device" --extra dev --overrides "requirements/$device-overrides.txt" \
      --constraints <(echo "$pins") --python-version "$python" \
      --python-platform x86_64-manylinux_2_35)
    if missing=$(grep -vxFf <(echo "$pins") <<<"$needed"); then
      echo "requirements/$device.txt lacks, on Python $python: $missing" >&2
      exit 1
    fi
    echo "The $device pins resolve on Python $python."
  done
done
