"""The figures of a run, and the JSON file that keeps them for a later one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from triton_stencil.bench.answers import Answer
from triton_stencil.bench.servers import PRODUCT
from triton_stencil.errors import SetupError


@dataclass(frozen=True)
class Result:
    """One case on one server. Times are in seconds."""

    server: str
    # `Case.key`. Only results with equal keys are compared.
    key: str
    workload: str
    group: str
    interface: str
    at_once: int
    # The median wave's time, divided by its rows.
    time_per_request: float
    steps_per_request: float
    answers: list[Answer]
    mixed: bool = False
    first_seen: bool = False
    repeated: int = 0
    # The share of the prompts' tokens that the prefix cache held.
    cached: float = 0
    cpu_per_token: float = 0
    front_cpu_per_token: float = 0
    # What `time_per_request` is when each prompt and its answer are prefilled in one pass.
    floor: float | None = None
    # Of the plain chat in a mixed load.
    chat_latency_per_token: float | None = None
    chat_errors: int = 0

    @property
    def load(self) -> str:
        kind = ", first seen" if self.first_seen else ", mixed" if self.mixed else ""
        return f"{self.at_once}{kind}"

    @property
    def tokens(self) -> int:
        return sum(answer.tokens for answer in self.answers)

    @property
    def errors(self) -> int:
        return sum(bool(answer.error) for answer in self.answers) + self.chat_errors

    @property
    def cut_offs(self) -> int:
        return sum(answer.cut_off for answer in self.answers)


def latency_per_token(answers: list[Answer]) -> float | None:
    tokens = sum(answer.tokens for answer in answers)
    return sum(answer.latency for answer in answers) / tokens if tokens else None


class Figures(BaseModel):
    """Everything that was measured, by this run and by those that were merged into it."""

    # The settings that all servers share.
    engine: dict[str, Any]
    results: list[Result] = []
    # These are by server.
    own_settings: dict[str, Any] = {}
    memory_mb: dict[str, int] = {}
    front_memory_mb: dict[str, int] = {}
    perf_analyzer: dict[str, Any] = {}

    @classmethod
    def for_engine(cls, engine: dict[str, Any]) -> "Figures":
        return cls(engine={key: value for key, value in engine.items() if key != PRODUCT})

    def add(self, result: Result) -> None:
        """It replaces an earlier result of its server and case."""
        others = [r for r in self.results if (r.server, r.key) != (result.server, result.key)]
        self.results = [*others, result]

    def merge(self, path: Path) -> None:
        """Raises `SetupError` unless the file is from a run with the same engine settings."""
        try:
            saved = Figures.model_validate_json(path.read_bytes())
        except OSError as error:
            raise SetupError(f"{path}: {error}") from None
        except ValidationError:
            raise SetupError(f"{path} was not written by this version's --json") from None
        for key in sorted(saved.engine.keys() | self.engine.keys()):
            if (then := saved.engine.get(key)) != (now := self.engine.get(key)):
                raise SetupError(
                    f"{path} was measured with {key} {then!r}, not {now!r}; "
                    "give the same --model and --engine"
                )
        for result in saved.results:
            self.add(result)
        self.own_settings |= saved.own_settings
        self.memory_mb |= saved.memory_mb
        self.front_memory_mb |= saved.front_memory_mb
        self.perf_analyzer |= saved.perf_analyzer
