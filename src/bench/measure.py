"""Times workloads on a running server."""

import asyncio
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

from triton_stencil.bench.clients import Client
from triton_stencil.bench.servers import PRODUCT, Server
from triton_stencil.bench.workloads import Workload

# The interface of vLLM's server that each of ours is held against.
COUNTERPARTS = {
    "grpc": "completions_stream",
    "generate_stream": "completions_stream",
    "generate": "completions",
    "gateway": "chat",
}
# These take a message, and apply the chat template themselves.
CHAT_INTERFACES = ("gateway", "chat")
HEAVY_LOAD = 16
WARM_UP = [
    {"json": {"type": "object", "properties": {"a": {"enum": [1, 2]}}, "required": ["a"]}},
    {"grammar": 'root ::= "yes" | "no"'},
    None,
]


@dataclass(frozen=True)
class Case:
    workload: Workload
    interface: str
    at_once: int
    # The server has not seen the constraint before. That can be true of only one request.
    first_seen: bool = False


@dataclass(frozen=True)
class Result:
    server: str
    workload: str
    group: str
    interface: str
    at_once: int
    first_seen: bool
    latency: float
    first_token: float
    requests_per_second: float
    tokens_per_request: float
    steps_per_request: float
    cpu_per_token: float
    front_cpu_per_token: float
    # The time to prefill the prompts and their answers in one pass.
    floor: float | None
    answer: str


@dataclass(frozen=True)
class TimedAnswer:
    prompt: str
    text: str
    tokens: int
    first_token: float
    latency: float


def cases(
    server: str, workloads: list[Workload], interfaces: list[str], loads: list[int], full: bool
) -> list[Case]:
    """Unless `full`, only the first workload meets other interfaces, or a heavy load."""
    if server != PRODUCT:
        interfaces = list(dict.fromkeys(COUNTERPARTS[name] for name in interfaces))
    first = [Case(w, interfaces[0], 1, True) for w in workloads if w.structured_outputs]

    def is_wanted(case: Case) -> bool:
        usual = (case.interface == interfaces[0], case.at_once <= HEAVY_LOAD)
        return full or all(usual) or (any(usual) and case.workload is workloads[0])

    every = (Case(w, i, n) for n, w, i in itertools.product(loads, workloads, interfaces))
    return first + list(filter(is_wanted, every))


class Timer:
    def __init__(self, server: Server, render: Callable[[str], str], repeats: int) -> None:
        self._server = server
        self._render = render
        self._repeats = repeats
        self._floors: dict[tuple[str, int], float] = {}
        self._steps = 0.0

    async def warm_up(self, at_once: int) -> None:
        for client, constraint in itertools.product(self._server.clients.values(), WARM_UP):
            parameters = {"max_tokens": 8, "temperature": 0, "structured_outputs": constraint}
            await self._wave(client, [self._render("Answer.")] * 4, parameters)
        for client in self._server.clients.values():  # Opens connections, and grows buffers.
            await self._wave(client, ["Go"] * at_once, {"max_tokens": 2})
        self._steps = await self._server.steps()

    async def measure(self, case: Case) -> Result:
        client, workload = self._server.clients[case.interface], case.workload
        render = str if case.interface in CHAT_INTERFACES else self._render
        # A wave of many is an average already.
        waves = 1 if case.first_seen else max(1, self._repeats // max(1, case.at_once // 8))
        answers: list[TimedAnswer] = []
        spans, costs = [], []
        for wave in range(waves):
            numbers = range(wave * case.at_once, (wave + 1) * case.at_once)
            prompts = [render(f"Request {n + 1}. {workload.prompt}") for n in numbers]
            before, started = self._server.cpu_seconds(), time.perf_counter()
            answers += await self._wave(client, prompts, workload.parameters())
            spans.append(time.perf_counter() - started)
            tokens = sum(answer.tokens for answer in answers[-case.at_once :])
            readings = zip(self._server.cpu_seconds(), before, strict=True)
            costs.append([(now - then) / tokens for now, then in readings])
        steps, self._steps = self._steps, await self._server.steps()
        return Result(
            self._server.name,
            workload.id,
            workload.group,
            case.interface,
            case.at_once,
            case.first_seen,
            latency=median(answer.latency for answer in answers),
            first_token=median(answer.first_token for answer in answers),
            requests_per_second=case.at_once / median(spans),
            tokens_per_request=fmean(answer.tokens for answer in answers),
            steps_per_request=(self._steps - steps) / len(answers),
            cpu_per_token=median(in_all for in_all, _ in costs),
            front_cpu_per_token=median(in_front for _, in_front in costs),
            floor=await self._floor(case, answers[: case.at_once]),
            answer=answers[0].text,
        )

    async def _floor(self, case: Case, answers: list[TimedAnswer]) -> float | None:
        key = (case.workload.id, case.at_once)
        if self._server.name == PRODUCT and key not in self._floors:
            render = self._render if case.interface in CHAT_INTERFACES else str
            prompts = [render(answer.prompt) + answer.text for answer in answers]
            client = self._server.clients["grpc"]
            filled = await self._wave(client, prompts, {"max_tokens": 1, "temperature": 0})
            self._floors[key] = max(answer.latency for answer in filled)
            self._steps = await self._server.steps()
        return self._floors.get(key)

    async def _wave(
        self, client: Client, prompts: list[str], parameters: dict[str, Any]
    ) -> list[TimedAnswer]:
        return await asyncio.gather(*(_time(client, prompt, parameters) for prompt in prompts))


async def _time(client: Client, prompt: str, parameters: dict[str, Any]) -> TimedAnswer:
    started = time.perf_counter()
    text, tokens, first_token = "", 0, 0.0
    async for piece, count in client(prompt, parameters):
        if not text:
            first_token = time.perf_counter() - started
        text, tokens = text + piece, tokens + count
    return TimedAnswer(prompt, text, tokens, first_token, time.perf_counter() - started)
