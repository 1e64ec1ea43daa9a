"""OpenAI's HTTP API, as a gRPC client of Triton. It holds no constraint or template logic."""
