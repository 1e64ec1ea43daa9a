"""Start Triton with this backend, and the gateway.

It also takes the flags of tritonserver and, with --model, vLLM's engine flags.
"""

import argparse
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from triton_stencil import DRAIN_VARIABLE
from triton_stencil.cli import gateway, model_flags
from triton_stencil.cli.summary import summary
from triton_stencil.errors import SetupError
from triton_stencil.launch import processes, triton

PORTS = {"http": 8000, "grpc": 8001, "metrics": 8002}
WATCH_SECONDS = 1.5
GATEWAY_STOP_SECONDS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--model-repository",
        action="append",
        metavar="DIR",
        help="a Triton model repository; may be repeated (default: ./model_repository)",
    )
    source.add_argument(
        "--model", metavar="NAME_OR_FOLDER", help=f"serve this model, also as {triton.MODEL_NAME}"
    )
    parser.add_argument("--host", default="127.0.0.1", help="address to bind (default: loopback)")
    for name, port in PORTS.items():
        parser.add_argument(f"--{name}-port", type=int, default=port, help=f"default: {port}")
    parser.add_argument(
        "--exit-timeout-secs",
        type=int,
        default=processes.EXIT_SECONDS,
        help="how long Triton may take to stop (default: %(default)s)",
    )
    gateway.add_gateway_arguments(parser)
    parser.set_defaults(passed_on=[])


def run(arguments: argparse.Namespace) -> int:
    processes.exit_on_termination()
    ports = {name: getattr(arguments, f"{name}_port") for name in PORTS}
    for name, port in ports.items():  # Triton would find out only after it has loaded the model.
        processes.listen(arguments.host, port, f"--{name}-port").close()
    local = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(arguments.host, arguments.host)
    http, grpc = (f"{triton.host_in_url(local)}:{ports[name]}" for name in ("http", "grpc"))
    with (
        gateway.gateway_socket(arguments) as listener,
        tempfile.TemporaryDirectory(prefix="stencil-") as scratch,
    ):
        command = triton.triton_command(Path(scratch))
        for_triton, for_model = model_flags.split(arguments.passed_on, triton.known_flags(command))
        repositories = _repositories(arguments, for_model, Path(scratch))
        command += [f"--model-repository={repository}" for repository in repositories]
        command.append(f"--exit-timeout-secs={arguments.exit_timeout_secs}")
        command += triton.listening_flags(arguments.host, ports) + for_triton
        triton.make_room_for_large_bodies()
        drain_file = Path(scratch) / "drain"
        environment = triton.triton_environment() | {DRAIN_VARIABLE: str(drain_file)}
        with (
            ExitStack() as until_triton_is_gone,
            processes.running(command, arguments.exit_timeout_secs, env=environment) as server,
        ):
            try:
                # Only now, since a fork is not safe beside the gateway's thread.
                until_triton_is_gone.enter_context(_gateway_running(grpc, arguments, listener))
                processes.wait_until_ready(server, f"http://{http}/v2/health/ready")
                print(summary(f"http://{http}", _addresses(arguments, for_triton)), flush=True)
                raise SetupError(_wait_for_failure(server))
            except KeyboardInterrupt:
                drain_file.touch()
                return 0


@contextmanager
def _gateway_running(
    address: str, arguments: argparse.Namespace, listener: socket.socket
) -> Iterator[None]:
    server = gateway.gateway_server(address, arguments)
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(GATEWAY_STOP_SECONDS)


def _wait_for_failure(server: subprocess.Popen[bytes]) -> str:
    """Triton 2.51 stays ready when a model's stub has died. A zombie child is the only sign."""
    dead: set[psutil.Process] = set()
    while server.poll() is None:
        with suppress(psutil.NoSuchProcess):
            children = psutil.Process(server.pid).children()
            before, dead = dead, {c for c in children if c.status() == psutil.STATUS_ZOMBIE}
            if before & dead:
                server.kill()  # It would wait for the dead model's requests, then crash.
                return "a model's process has died, which Triton cannot recover from"
        time.sleep(WATCH_SECONDS)
    return f"tritonserver exited with status {server.returncode}"


def _repositories(arguments: argparse.Namespace, for_model: list[str], scratch: Path) -> list[str]:
    if arguments.model:
        settings = model_flags.model_settings(arguments.model, for_model)
        return [str(triton.write_model(scratch / "models", settings))]
    if for_model:
        raise SetupError(
            f"{for_model[0].partition('=')[0]} is not a flag of stencil serve or tritonserver; "
            "vLLM's flags go with --model NAME_OR_FOLDER, and a repository has them in model.json"
        )
    return [_repository(given) for given in arguments.model_repository or ["model_repository"]]


def _repository(given: str) -> str:
    if "://" in given:  # Cloud storage, which is Triton's to read.
        return given
    if not Path(given).is_dir():
        raise SetupError(
            f"there is no folder {given}; give --model-repository DIR or --model NAME_OR_FOLDER"
        )
    return str(Path(given).resolve())


def _addresses(arguments: argparse.Namespace, for_triton: list[str]) -> dict[str, str]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in PORTS:  # Triton's own flag for one port's address outranks --host.
        parser.add_argument(f"--{name}-address", dest=name, default=arguments.host)
    hosts = vars(parser.parse_known_args(for_triton)[0]) | {"gateway": arguments.gateway_host}
    at = {
        name: f"{triton.host_in_url(host.strip('[]'))}:{getattr(arguments, f'{name}_port')}"
        for name, host in hosts.items()
    }
    key = "needs the API key" if arguments.api_key else "no API key"
    return {
        "OpenAI API": f"http://{at['gateway']}/v1 ({key})",
        "Triton HTTP": f"http://{at['http']} (no API key)",
        "Triton gRPC": f"{at['grpc']} (no API key)",
        "Metrics": f"http://{at['metrics']}/metrics",
    }
