"""Start Triton with this backend. Flags that are not listed here go to tritonserver."""

import argparse
import json
import shlex
import socket
import tempfile
from pathlib import Path

from triton_stencil.cli import processes, triton
from triton_stencil.errors import SetupError

PORTS = {"http": 8000, "grpc": 8001, "metrics": 8002}
EXAMPLE_SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 40}, "coastal": {"type": "boolean"}},
    "required": ["city", "coastal"],
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--model-repository",
        type=Path,
        default=Path("model_repository"),
        metavar="DIR",
        help="a Triton model repository (default: ./model_repository)",
    )
    source.add_argument(
        "--model", metavar="NAME_OR_FOLDER", help=f"serve this model as {triton.MODEL_NAME}"
    )
    parser.add_argument("--host", default="127.0.0.1", help="address to bind (default: loopback)")
    for name, port in PORTS.items():
        parser.add_argument(f"--{name}-port", type=int, default=port, help=f"default: {port}")
    parser.set_defaults(passed_on=[])


def run(arguments: argparse.Namespace) -> int:
    processes.exit_on_termination()
    with tempfile.TemporaryDirectory(prefix="stencil-") as scratch:
        command = triton.triton_command(Path(scratch))
        command.append(f"--model-repository={_repository(arguments, Path(scratch))}")
        ports = {name: getattr(arguments, f"{name}_port") for name in PORTS}
        for name, port in ports.items():
            _require_free(arguments.host, port, f"--{name}-port")
        command += triton.listening_flags(arguments.host, ports)
        local = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(arguments.host, arguments.host)
        url = f"http://{triton.host_in_url(local)}:{arguments.http_port}"
        command += arguments.passed_on
        with processes.running(command, env=triton.triton_environment()) as server:
            try:
                processes.wait_until_ready(server, f"{url}/v2/health/ready")
                print(_greeting(url), flush=True)
                raise SetupError(f"tritonserver exited with status {server.wait()}")
            except KeyboardInterrupt:
                return 0


def _repository(arguments: argparse.Namespace, scratch: Path) -> Path:
    if arguments.model:
        folder = Path(arguments.model).expanduser()
        model = str(folder.resolve()) if folder.is_dir() else arguments.model
        return triton.write_model(scratch / "models", {"model": model})
    if not arguments.model_repository.is_dir():
        raise SetupError(
            f"there is no folder {arguments.model_repository}; "
            "give --model-repository DIR or --model NAME_OR_FOLDER"
        )
    return Path(arguments.model_repository.resolve())


def _require_free(host: str, port: int, flag: str) -> None:
    # Triton would find out only after it has loaded the model.
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except (OSError, OverflowError) as error:
        raise SetupError(f"cannot listen on {host}:{port} ({error}); set {flag}") from None


def _greeting(url: str) -> str:
    index = json.loads(processes.fetch(f"{url}/v2/repository/index", "POST"))
    ready = [entry["name"] for entry in index if entry.get("state") == "READY"]
    model = triton.MODEL_NAME if triton.MODEL_NAME in ready or not ready else ready[0]
    body = {
        "text_input": "The capital of Portugal, as JSON:",
        "stream": True,
        "guided_json": json.dumps(EXAMPLE_SCHEMA),
    }
    return (
        "\nStencil is ready. Try:\n\n"
        f"curl -N {url}/v2/models/{model}/generate_stream -d {shlex.quote(json.dumps(body))}\n"
    )
