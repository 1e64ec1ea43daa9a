"""What is measured: a JSON Lines file of prompts and their constraints."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from triton_stencil.errors import InvalidRequest, SetupError
from triton_stencil.request.fields import OR_JSON_TEXT, Fields, Integer

BUILT_IN = Path(__file__).with_name("workloads.jsonl")
CONSTRAINED_TOKENS = 512
UNCONSTRAINED_TOKENS = 64


class Workload(Fields):
    id: str
    prompt: str
    group: str = "structured"
    structured_outputs: Annotated[dict[str, Any], OR_JSON_TEXT] | None = None
    max_tokens: Annotated[Integer, Field(ge=1)] | None = None
    ignore_eos: bool = False

    def parameters(self) -> dict[str, Any]:
        default = CONSTRAINED_TOKENS if self.structured_outputs else UNCONSTRAINED_TOKENS
        return {
            "temperature": 0,
            "max_tokens": self.max_tokens or default,
            "ignore_eos": self.ignore_eos,
            "structured_outputs": self.structured_outputs,
        }


def read_workloads(path: Path, only: list[str] | None = None) -> list[Workload]:
    """`only` names ids or groups."""
    try:
        lines = enumerate(path.read_text(encoding="utf-8-sig").split("\n"), 1)
        found = [Workload.parse(line, f"line {number}") for number, line in lines if line.strip()]
    except (OSError, UnicodeDecodeError, InvalidRequest) as error:
        raise SetupError(f"{path}: {error}") from None
    if len({workload.id for workload in found}) < len(found) or not found:
        raise SetupError(f"{path}: needs at least one workload, and a different id for each")
    for name in only or ():
        if not any(name in (workload.id, workload.group) for workload in found):
            raise SetupError(f"{path} has no workload or group named {name!r}")
    return [w for w in found if not only or w.id in only or w.group in only]
