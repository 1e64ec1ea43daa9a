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
from typing import Any

import aiohttp
import psutil
import tritonclient.grpc.aio as triton_grpc

from triton_stencil import KEY_VARIABLE
from triton_stencil.bench import clients
from triton_stencil.errors import SetupError
from triton_stencil.launch import processes, triton

PRODUCT = "stencil"
# The two best set-ups of vLLM's own server.
PEERS: dict[str, dict[str, Any]] = {
    "vllm-guidance": {"structured_outputs_config": {"backend": "guidance"}},
    "vllm-xgrammar-ngram": {
        "structured_outputs_config": {"backend": "xgrammar"},
        "speculative_config": {
            "method": "ngram",
            "num_speculative_tokens": 5,
            "prompt_lookup_min": 2,
            "prompt_lookup_max": 4,
        },
    },
}
# Stencil publishes its counters twice a second.
METRICS_LAG_SECONDS = 0.7
# Uvicorn closes a connection that is idle for 5 seconds, and a request sent just then is lost.
IDLE_SECONDS = 3


@dataclass
class Server:
    name: str
    process: subprocess.Popen[bytes]
    metrics_url: str
    clients: dict[str, clients.Client]
    grpc_address: str = ""

    async def steps(self) -> float:
        """Forward passes so far."""
        name = "vllm:iteration_tokens_total_count"
        if self.name == PRODUCT:
            name = "stencil:model_steps_total"
            await asyncio.sleep(METRICS_LAG_SECONDS)
        page = processes.fetch(self.metrics_url).decode()
        return sum(map(float, re.findall(rf"^{name}{{.*}} (\S+)$", page, re.MULTILINE)))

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
    ports = dict(zip(("http", "grpc", "metrics", "gateway"), processes.free_ports(4), strict=True))
    urls = {service: f"http://127.0.0.1:{port}" for service, port in ports.items()}
    url, grpc = urls["http"], ports["grpc"]
    environment = triton.engine_environment()
    environment.pop(KEY_VARIABLE, None)
    if name == PRODUCT:
        command = [sys.executable, "-m", "triton_stencil", "serve", "--model-repository"]
        command.append(str(triton.write_model(scratch / "models", engine)))
        command += [f"--{service}-port={port}" for service, port in ports.items()]
        ready = f"{url}/v2/health/ready"
    else:
        command, ready = _peer_command(engine | PEERS[name], ports["http"]), f"{url}/health"
    log = scratch / f"{name}.log"
    with (
        log.open("wb") as output,
        processes.running(command, env=environment, stdout=output, stderr=output) as process,
    ):
        try:
            processes.wait_until_ready(process, ready)
        except SetupError:
            lines = [line[:300] for line in log.read_text().splitlines() if line[:1] not in "|+"]
            raise SetupError("\n".join([f"{name} did not start:", *lines[-80:]])) from None
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS)
        async with (
            aiohttp.ClientSession(
                connector=connector, timeout=aiohttp.ClientTimeout(total=None)
            ) as session,
            triton_grpc.InferenceServerClient(f"127.0.0.1:{grpc}") as channel,
        ):
            if name == PRODUCT:
                ways = {
                    "grpc": clients.grpc_stream(channel),
                    "generate": clients.generate(session, url, stream=False),
                    "generate_stream": clients.generate(session, url, stream=True),
                    "gateway": clients.openai(session, urls["gateway"], stream=True, chat=True),
                }
                metrics_url = f"{urls['metrics']}/metrics"
                yield Server(name, process, metrics_url, ways, f"127.0.0.1:{grpc}")
            else:
                ways = {
                    "completions": clients.openai(session, url, stream=False),
                    "completions_stream": clients.openai(session, url, stream=True),
                    "chat": clients.openai(session, url, stream=True, chat=True),
                }
                yield Server(name, process, f"{url}/metrics", ways)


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
