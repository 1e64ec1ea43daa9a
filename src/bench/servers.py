"""Starts the product and its peers, one at a time, with the same engine settings."""

import asyncio
import json
import re
import subprocess
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.error import URLError

import aiohttp
import psutil
import tritonclient.grpc.aio as triton_grpc

from triton_stencil import KEY_VARIABLE
from triton_stencil.bench import clients
from triton_stencil.bench.cases import INTERFACES
from triton_stencil.errors import SetupError
from triton_stencil.launch import processes, triton

PRODUCT = "stencil"
NGRAM = {
    "method": "ngram",
    "num_speculative_tokens": 5,
    "prompt_lookup_min": 2,
    "prompt_lookup_max": 4,
}
# Set-ups of vLLM's own server. None fixes the whitespace.
PEERS: dict[str, dict[str, Any]] = {
    "vllm": {},
    "vllm-ngram": {"speculative_config": NGRAM},
    "vllm-suffix": {"speculative_config": {"method": "suffix"}},
    "vllm-guidance": {"structured_outputs_config": {"backend": "guidance"}},
    "vllm-xgrammar-ngram": {
        "structured_outputs_config": {"backend": "xgrammar"},
        "speculative_config": NGRAM,
    },
}
DEFAULT_PEERS = ["vllm", "vllm-ngram"]
# The metrics that `Counters` is read from.
OUR_COUNTERS = ("stencil:model_steps_total", "stencil:prompt_tokens_cached_total")
PEER_COUNTERS = ("vllm:iteration_tokens_total_count", "vllm:prefix_cache_hits_total")
# Stencil publishes its counters twice a second.
METRICS_LAG_SECONDS = 0.7
# Uvicorn closes a connection that is idle for 5 seconds, and a request sent just then is lost.
IDLE_SECONDS = 3


class Counters(NamedTuple):
    """Forward passes so far, and prompt tokens that the prefix cache held."""

    steps: float
    cached_tokens: float


@dataclass
class Server:
    name: str
    process: subprocess.Popen[bytes]
    metrics_url: str
    clients: dict[str, clients.Client]
    grpc_address: str = ""

    @property
    def is_ours(self) -> bool:
        return self.name not in PEERS

    async def counters(self) -> Counters:
        if self.is_ours:
            await asyncio.sleep(METRICS_LAG_SECONDS)
        page = processes.fetch(self.metrics_url).decode()
        names = OUR_COUNTERS if self.is_ours else PEER_COUNTERS
        series = (re.findall(rf"^{name}{{.*}} (\S+)$", page, re.MULTILINE) for name in names)
        return Counters(*(sum(map(float, values)) for values in series))

    def cpu_seconds(self) -> tuple[float, float]:
        return self._totals(lambda process: sum(process.cpu_times()[:2]))

    def memory_mb(self) -> tuple[float, float]:
        return self._totals(processes.memory_mb)

    def _totals(self, measure: Callable[[psutil.Process], float]) -> tuple[float, float]:
        """In all, and outside vLLM's engine processes."""
        totals = processes.total_by_name(self.process.pid, measure)
        in_front = sum(total for name, total in totals.items() if not name.startswith("VLLM::"))
        return sum(totals.values()), in_front


@asynccontextmanager
async def started(name: str, engine: dict[str, Any], scratch: Path) -> AsyncIterator[Server]:
    """A name that is not a peer's starts Stencil. Raises `SetupError` if the server fails."""
    ports = dict(zip(("http", "grpc", "metrics", "gateway"), processes.free_ports(4), strict=True))
    urls = {service: f"http://127.0.0.1:{port}" for service, port in ports.items()}
    url, grpc = urls["http"], f"127.0.0.1:{ports['grpc']}"
    environment = triton.engine_environment()
    environment.pop(KEY_VARIABLE, None)
    if name in PEERS:
        command, ready = _peer_command(engine | PEERS[name], ports["http"]), f"{url}/health"
    else:
        command = [sys.executable, "-m", "triton_stencil", "serve", "--model-repository"]
        command.append(str(triton.write_model(scratch / "models", engine)))
        command += [f"--{service}-port={port}" for service, port in ports.items()]
        ready = f"{url}/v2/health/ready"
    log = scratch / "server.log"
    with (
        log.open("wb") as output,
        processes.running(command, env=environment, stdout=output, stderr=output) as process,
    ):
        try:
            processes.wait_until_ready(process, ready)
        except SetupError:
            raise _failure(f"{name} did not start", log) from None
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS)
        async with (
            aiohttp.ClientSession(
                connector=connector, timeout=aiohttp.ClientTimeout(total=None)
            ) as session,
            triton_grpc.InferenceServerClient(grpc) as channel,
        ):
            if name in PEERS:  # Each of our interfaces is held against the one that streams alike.
                ways = {way: clients.openai(session, url, way != "generate") for way in INTERFACES}
                server = Server(name, process, f"{url}/metrics", ways)
            else:
                ways = our_clients(session, channel, urls)
                server = Server(name, process, f"{urls['metrics']}/metrics", ways, grpc)
            try:
                yield server
            except (URLError, ConnectionError, psutil.NoSuchProcess):
                raise _failure(f"{name} stopped answering", log) from None


def our_clients(
    session: aiohttp.ClientSession, channel: Any, urls: dict[str, str]
) -> dict[str, clients.Client]:
    return {
        "grpc": clients.grpc_stream(channel),
        "generate": clients.generate(session, urls["http"], stream=False),
        "generate_stream": clients.generate(session, urls["http"], stream=True),
        "gateway": clients.openai(session, urls["gateway"], stream=True),
    }


def _failure(what: str, log: Path) -> SetupError:
    lines = [line[:300] for line in log.read_text().splitlines() if line[:1] not in "|+"]
    return SetupError("\n".join([f"{what}:", *lines[-80:]]))


def _peer_command(engine: dict[str, Any], port: int) -> list[str]:
    command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server", "--host=127.0.0.1"]
    command += [f"--port={port}", f"--served-model-name={triton.MODEL_NAME}"]
    command.append("--disable-uvicorn-access-log")
    for key, value in engine.items():
        flag = key.replace("_", "-")
        if isinstance(value, bool):
            command.append(f"--{flag}" if value else f"--no-{flag}")
        elif key != PRODUCT:
            command += [f"--{flag}", value if isinstance(value, str) else json.dumps(value)]
    return command
