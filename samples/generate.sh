#!/bin/sh
# One answer, picked from a list. Usage: generate.sh [HOST:PORT]
# Triton takes no arrays or objects as parameters, so the list travels as JSON text.
curl -sS --fail-with-body "http://${1:-127.0.0.1:8000}/v2/models/vllm_model/generate" -d '{
  "text_input": "Review: I loved every minute.\nThe sentiment of this review is",
  "parameters": {"temperature": 0, "guided_choice": "[\"positive\", \"negative\"]"}
}'
