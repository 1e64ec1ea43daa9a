"""Deals a task's rows out among its loads. Every server gets the same cases."""

import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from triton_stencil import exact_json
from triton_stencil.bench.workloads import Body, ChatTask, Task, Workload

INTERFACES = ("grpc", "generate_stream", "generate", "gateway")
HEAVY_LOAD = 16
FEWEST_ROWS = 12


class Load(NamedTuple):
    """How many requests are in flight, and whether half of them are plain chat."""

    at_once: int
    mixed: bool = False

    @property
    def chats(self) -> int:
        return self.at_once // 2 if self.mixed else 0


@dataclass(frozen=True)
class Case:
    """One measurement. Its waves run in turn, and each is timed as a whole."""

    task: Task
    interface: str
    load: Load
    waves: list[list[Body]]
    # Sent first, and not timed.
    warm_up: list[Body] = field(default_factory=list)
    # The server has not seen the constraint before. That can be true of only one request.
    first_seen: bool = False
    # Rows that the server has had before, because the task has too few.
    repeated: int = 0
    has_floor: bool = False

    @property
    def rows(self) -> list[Body]:
        return list(itertools.chain(*self.waves))

    @property
    def key(self) -> str:
        """Equal in two runs only if they sent the same requests in the same way."""
        sent = [self.task.id, self.interface, self.load, self.first_seen, self.waves]
        return hashlib.sha256(exact_json.dumps(sent).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Agenda:
    """What the command's flags ask to have measured."""

    loads: Sequence[Load]
    # None for each kind of task's own default.
    interfaces: Sequence[str] | None = None
    full: bool = False
    repeats: int = 3
    # The rest is for chat tasks.
    rows: Mapping[Load, int] = field(default_factory=dict)
    first_row: int = 0
    warm_up_rows: int = 2
    floor: bool = False

    def cases(self, tasks: Sequence[Task]) -> list[Case]:
        found: list[Case] = []
        for task in tasks:
            ways = self._ways(task, is_first=task is tasks[0])
            if isinstance(task, ChatTask):
                found += self._chat_cases(task, ways)
            else:
                found += self._prompt_cases(task, ways)
        return found

    def _interfaces(self, task: Task) -> Sequence[str]:
        return self.interfaces or (["gateway"] if isinstance(task, ChatTask) else INTERFACES)

    def _ways(self, task: Task, is_first: bool) -> Iterator[tuple[str, Load]]:
        """Unless `full`, only the first task meets the later interfaces, or a heavy load."""
        interfaces = self._interfaces(task)
        for interface, load in itertools.product(interfaces, self.loads):
            usual = (interface == interfaces[0], load.at_once <= HEAVY_LOAD)
            if self.full or all(usual) or (any(usual) and is_first):
                yield interface, load

    def _chat_cases(self, task: ChatTask, ways: Iterator[tuple[str, Load]]) -> Iterator[Case]:
        rows = map(task.row, itertools.count(self.first_row))
        warm_up = list(itertools.islice(rows, self.warm_up_rows))
        used = len(warm_up)
        for interface, load in ways:
            count = self.rows.get(load, max(FEWEST_ROWS, 2 * load.at_once))
            waves, used = [list(itertools.islice(rows, count))], used + count
            repeated = min(count, max(0, used - len(task.rows)))
            floor = self.floor and not load.mixed
            yield Case(task, interface, load, waves, warm_up, repeated=repeated, has_floor=floor)
            warm_up = []

    def _prompt_cases(self, task: Workload, ways: Iterator[tuple[str, Load]]) -> Iterator[Case]:
        rows, main = map(task.row, itertools.count()), self._interfaces(task)[0]
        if task.structured_outputs:
            yield Case(task, main, Load(1), [[next(rows)]], first_seen=True)
        for interface, load in ways:
            # A wave of many is an average already.
            count = max(1, self.repeats // max(1, load.at_once // 8))
            waves = [list(itertools.islice(rows, load.at_once - load.chats)) for _ in range(count)]
            yield Case(task, interface, load, waves, has_floor=interface == main and not load.mixed)
