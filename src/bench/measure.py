"""Times cases on a running server."""

import asyncio
import itertools
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from statistics import median

from triton_stencil.bench.answers import Answer
from triton_stencil.bench.cases import Case, Load
from triton_stencil.bench.chats import plain_chats
from triton_stencil.bench.clients import Client, timed
from triton_stencil.bench.results import Result, latency_per_token
from triton_stencil.bench.servers import Server
from triton_stencil.bench.workloads import Body, Workload, user_says
from triton_stencil.errors import SetupError

WARM_UP = [
    {"json": {"type": "object", "properties": {"a": {"enum": [1, 2]}}, "required": ["a"]}},
    {"grammar": 'root ::= "yes" | "no"'},
    None,
]
# More than one, since a task may have several sets of instructions to cache.
FLOOR_WARM_UP_ROWS = 2


@dataclass
class Wave:
    """What one pass over some rows gave. `seconds` ends with the last row, not the last chat."""

    seconds: float
    answers: list[Answer]
    chats: list[Answer] = field(default_factory=list)


class Timer:
    """`render` applies the chat template to a body. `on_row` is called as each timed row ends."""

    def __init__(
        self, server: Server, render: Callable[[Body], str], on_row: Callable[[], object]
    ) -> None:
        self._server = server
        self._render = render
        self._on_row = on_row
        self._chats = plain_chats()

    async def warm_up(self, cases: list[Case]) -> None:
        """Raises `SetupError` if the server cannot answer the simplest requests."""
        at_once = max(case.load.at_once for case in cases)
        for interface, case in {case.interface: case for case in cases}.items():
            short = {"max_tokens": 8, "temperature": 0}
            waves = [
                [user_says("Answer.") | short | {"structured_outputs": c}] * 4 for c in WARM_UP
            ]
            # The last wave opens connections, and grows buffers.
            for rows in [*waves, [user_says("Go") | {"max_tokens": 2}] * at_once]:
                bodies = self._as_sent(case, rows)
                wave = await _run(self._server.clients[interface], bodies, Load(len(rows)))
                if error := next((a.error for a in wave.answers if a.error), None):
                    raise SetupError(f"{self._server.name}: a request failed: {error}")

    async def measure(self, case: Case) -> Result:
        server, client = self._server, self._server.clients[case.interface]
        await _run(client, case.warm_up, Load(1))
        before = await server.counters()
        waves, costs = [], []
        for rows in case.waves:
            bodies, cpu = self._as_sent(case, rows), server.cpu_seconds()
            waves.append(wave := await _run(client, bodies, case.load, self._chats, self._on_row))
            tokens = max(1, sum(answer.tokens for answer in wave.answers + wave.chats))
            readings = zip(server.cpu_seconds(), cpu, strict=True)
            costs.append([(now - then) / tokens for now, then in readings])
        after = await server.counters()
        answers = [answer for wave in waves for answer in wave.answers]
        chatted = [answer for wave in waves for answer in wave.chats]
        prompt_tokens = max(1, sum(answer.prompt_tokens for answer in answers + chatted))
        result = Result(
            server.name,
            case.key,
            case.task.id,
            case.task.group,
            case.interface,
            case.load.at_once,
            time_per_request=median(wave.seconds / len(wave.answers) for wave in waves),
            steps_per_request=(after.steps - before.steps) / len(answers),
            answers=answers,
            mixed=case.load.mixed,
            first_seen=case.first_seen,
            repeated=case.repeated,
            cached=(after.cached_tokens - before.cached_tokens) / prompt_tokens,
            cpu_per_token=median(in_all for in_all, _ in costs),
            front_cpu_per_token=median(in_front for _, in_front in costs),
            chat_latency_per_token=latency_per_token(chatted),
            chat_errors=sum(bool(answer.error) for answer in chatted),
        )
        if case.has_floor and server.is_ours:
            return replace(result, floor=await self._floor(case, waves[0].answers))
        return result

    def _as_sent(self, case: Case, rows: list[Body]) -> list[Body]:
        """A workload's prompt goes as text, except to the gateway."""
        if case.interface == "gateway" or not isinstance(case.task, Workload):
            return rows
        return [
            {"prompt": self._render(row)} | {k: v for k, v in row.items() if k != "messages"}
            for row in rows
        ]

    async def _floor(self, case: Case, answers: list[Answer]) -> float:
        """Under a new salt, so that the prefix cache holds only what the task's rows share."""
        options = {"max_tokens": 1, "temperature": 0, "cache_salt": case.key}
        bodies = [
            {"prompt": self._render(row) + a.text + "".join(itertools.chain(*a.calls))} | options
            for row, a in zip(case.waves[0], answers, strict=True)
        ]
        client = self._server.clients["grpc"]
        for back in range(1, FLOOR_WARM_UP_ROWS + 1):
            await timed(client, {"prompt": self._render(case.task.row(-back))} | options)
        return (await _run(client, bodies, case.load)).seconds / len(bodies)


async def _run(
    client: Client,
    rows: list[Body],
    load: Load,
    chats: Iterable[Body] = (),
    on_row: Callable[[], object] = lambda: None,
) -> Wave:
    """Keep the load in flight: each request that ends is followed at once by one of its kind."""
    waiting, small_talk = iter(enumerate(rows)), iter(chats)
    answers: dict[int, Answer] = {}
    chatted: list[Answer] = []

    async def send_rows() -> None:
        for number, body in waiting:
            answers[number] = await timed(client, body)
            on_row()

    async def chat() -> None:
        while len(answers) < len(rows):
            chatted.append(await timed(client, next(small_talk)))

    started = time.perf_counter()
    async with asyncio.TaskGroup() as group:
        for _ in range(load.chats):
            group.create_task(chat())
        await asyncio.gather(*(send_rows() for _ in range(load.at_once - load.chats)))
        seconds = time.perf_counter() - started
    return Wave(seconds, [answers[number] for number in range(len(rows))], chatted)
