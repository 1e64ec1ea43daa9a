"""What is measured: a JSON Lines file of chat requests, or of prompts and their constraints."""

import gzip
import io
import json
import zlib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import Field

from triton_stencil import exact_json
from triton_stencil.errors import InvalidRequest, SetupError
from triton_stencil.gateway.chat import ChatBody
from triton_stencil.request.fields import OR_JSON_TEXT, Fields, Integer, load_json
from triton_stencil.request.sampling import SamplingFields

# A request as OpenAI's API takes it, without `model` and `stream`.
Body = dict[str, Any]

BUILT_IN = Path(__file__).with_name("workloads.jsonl")
CONSTRAINED_TOKENS = 512
UNCONSTRAINED_TOKENS = 64
CHAT_DEFAULTS = {"temperature": 0, "max_tokens": 200}
GZIP_MAGIC = b"\x1f\x8b"


def user_says(text: str) -> Body:
    return {"messages": [{"role": "user", "content": text}]}


class Workload(Fields):
    """One prompt, from which any number of requests are made."""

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

    def row(self, number: int) -> Body:
        """The number comes first, so that the prefix cache holds none of the prompt."""
        return user_says(f"Request {number + 1}. {self.prompt}") | self.parameters()


class ChatRow(Fields):
    """A line with a chat request. Its other keys, such as a label, are ignored."""

    task: str
    body: Annotated[Body, OR_JSON_TEXT]

    def request(self) -> Body:
        """The body in the spelling that Triton's inputs and both OpenAI servers take."""
        chat = ChatBody.parse(self.body | {"model": ""}, "body")
        request = CHAT_DEFAULTS | chat.passed_on | {"messages": chat.messages}
        if SamplingFields.parse(request, "body").n > 1 or chat.logprobs:
            raise InvalidRequest("body: n and logprobs are not measured; leave them out")
        return request


@dataclass(frozen=True)
class ChatTask:
    """The different chat requests that a file has under one name."""

    group: ClassVar[str] = "chat"

    id: str
    rows: list[Body]

    def row(self, number: int) -> Body:
        return self.rows[number % len(self.rows)]


Task = Workload | ChatTask


def read_workloads(path: Path, only: list[str] | None = None) -> list[Task]:
    """`only` names tasks, ids or groups."""
    try:
        found = _tasks(_read_text(path))
    except (OSError, EOFError, zlib.error, UnicodeDecodeError, InvalidRequest) as error:
        raise SetupError(f"{path}: {error}") from None
    if len({task.id for task in found}) < len(found) or not found:
        raise SetupError(f"{path}: needs at least one workload, and a different id for each")
    for name in only or ():
        if not any(name in (task.id, task.group) for task in found):
            names = ", ".join(task.id for task in found)
            raise SetupError(f"{path} has no task or group named {name!r}; it has {names}")
    return [task for task in found if not only or task.id in only or task.group in only]


def _read_text(path: Path) -> str:
    data = path.read_bytes()
    if data.startswith(GZIP_MAGIC):
        data = gzip.decompress(data)
    return data.decode(json.detect_encoding(data))


def _tasks(text: str) -> list[Task]:
    workloads: list[Task] = []
    # Keyed by their text: a row that comes twice would be answered from the prefix cache.
    chats: defaultdict[str, dict[str, Body]] = defaultdict(dict)
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not line.strip():
            continue
        try:
            row = _parse_line(line.rstrip())
            if isinstance(row, Workload):
                workloads.append(row)
            else:
                request = row.request()
                chats[row.task][exact_json.dumps(request, sort_keys=True)] = request
        except (ValueError, InvalidRequest) as error:
            raise InvalidRequest(f"line {number}: {str(error).removeprefix(': ')}") from None
    return workloads + [ChatTask(name, list(rows.values())) for name, rows in chats.items()]


def _parse_line(line: str) -> Workload | ChatRow:
    fields = load_json(line)
    if isinstance(fields, dict) and "prompt" not in fields and fields.keys() & {"task", "body"}:
        return ChatRow.parse({key: fields.get(key) for key in ChatRow.model_fields}, "")
    return Workload.parse(fields, "")
