#!/bin/sh
# Latency and throughput of a constrained request. Usage: perf_analyzer.sh [HOST:PORT] [FLAG...]
address=${1:-127.0.0.1:8001}
[ $# -eq 0 ] || shift
exec perf_analyzer -m vllm_model -u "$address" -i grpc --async --streaming \
  --input-data "$(dirname "$0")/perf_analyzer_input.json" --request-count 20 "$@"
