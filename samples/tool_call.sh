#!/bin/sh
# A chat with a tool, straight through Triton. Usage: tool_call.sh [HOST:PORT]
curl -sS --fail-with-body "http://${1:-127.0.0.1:8000}/v2/models/vllm_model/generate" -d '{
  "messages": "[{\"role\": \"user\", \"content\": \"Turn the lamp on.\"}]",
  "tools": "[{\"type\": \"function\", \"function\": {\"name\": \"set_lamp\", \"parameters\": {\"properties\": {\"on\": {\"type\": \"boolean\"}}, \"required\": [\"on\"]}}}]",
  "tool_choice": "required",
  "parallel_tool_calls": false
}'
