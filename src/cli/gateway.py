"""Serve OpenAI's API in front of a running Triton."""

import argparse
import ipaddress
import os
import socket
from typing import Any

from triton_stencil import KEY_VARIABLE
from triton_stencil.errors import SetupError
from triton_stencil.launch.processes import listen

MAX_CONNECTIONS = 8192
# Triton ends what is in flight before this.
STOP_SECONDS = 25


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--triton", default="127.0.0.1:8001", metavar="HOST:PORT", help="its gRPC")
    add_gateway_arguments(parser, "--host", "--port")


def add_gateway_arguments(parser: argparse.ArgumentParser, *short_names: str) -> None:
    add = parser.add_argument_group("gateway").add_argument
    add("--gateway-host", *short_names[:1], default="127.0.0.1", help="default: loopback")
    add("--gateway-port", *short_names[1:], type=int, default=9000, help="default: 9000")
    add(
        "--api-key",
        default=os.environ.get(KEY_VARIABLE),
        help=f"the key that clients must send; ${KEY_VARIABLE} keeps it off the command line",
    )
    add("--no-api-key", action="store_true", help="bind beyond loopback without a key")
    add("--no-access-log", action="store_true", help="write no line for each request")
    add(
        "--allow-embedding-token-ids",
        action="store_true",
        help="let /v1/embeddings take token ids, and read them as the served model's",
    )


def gateway_socket(arguments: argparse.Namespace) -> socket.socket:
    listener = listen(arguments.gateway_host, arguments.gateway_port, "--gateway-port")
    is_loopback = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
    if not (is_loopback or arguments.api_key or arguments.no_api_key):
        listener.close()
        raise SetupError(
            f"a gateway on {arguments.gateway_host} needs an API key; "
            f"set {KEY_VARIABLE} or --api-key, or pass --no-api-key"
        )
    return listener


def gateway_server(triton_address: str, arguments: argparse.Namespace) -> Any:
    import uvicorn

    from triton_stencil.gateway.app import create_app

    app = create_app(
        triton_address,
        arguments.api_key,
        arguments.allow_embedding_token_ids,
        not arguments.no_access_log,
    )
    config = uvicorn.Config(
        app,
        log_level="warning",
        limit_concurrency=MAX_CONNECTIONS,
        timeout_graceful_shutdown=STOP_SECONDS,
    )
    return uvicorn.Server(config)


def run(arguments: argparse.Namespace) -> int:
    listener = gateway_socket(arguments)
    print(f"The gateway is listening on port {listener.getsockname()[1]}.", flush=True)
    gateway_server(arguments.triton, arguments).run([listener])
    return 0
