#!/bin/sh
# Server-sent events whose texts, joined, match a regex. Usage: generate_stream.sh [HOST:PORT]
curl -sSN --fail-with-body "http://${1:-127.0.0.1:8000}/v2/models/vllm_model/generate_stream" -d '{
  "text_input": "The address of a home router is usually ",
  "stream": true,
  "parameters": {"temperature": 0, "guided_regex": "\\d{1,3}(\\.\\d{1,3}){3}"}
}'
