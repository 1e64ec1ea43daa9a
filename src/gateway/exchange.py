"""What the gateway knows of one HTTP request, from its headers to its line in the access log."""

import time
from dataclasses import dataclass, field
from typing import Self

from starlette.datastructures import Headers

from triton_stencil.request.identity import TRACE_HEADERS, printable_id
from triton_stencil.request.sampling import MAX_TRACE_CHARACTERS

ID_HEADER = "x-request-id"
PRIORITY_HEADER = "x-vllm-priority"


@dataclass
class Usage:
    """The token counts of a request, added up as responses arrive."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0


@dataclass
class Exchange:
    """One request and its reply. It is filled in as the request runs."""

    id: str = field(default_factory=lambda: printable_id(""))
    # Sampling parameters that came as headers. As in vLLM, they outrank the body's.
    parameters: dict[str, str] = field(default_factory=dict)
    model: str | None = None
    usage: Usage = field(default_factory=Usage)
    # How much the backend has said about the prompts, counted once for each choice.
    prompt_bytes: int = 0
    error: str | None = None
    began_at: float = field(default_factory=time.monotonic)

    @classmethod
    def of(cls, headers: Headers) -> Self:
        # A bad tracing header must not fail its request, says the W3C.
        trace = {name: headers.get(name, "") for name in TRACE_HEADERS}
        parameters = {k: v for k, v in trace.items() if 0 < len(v) <= MAX_TRACE_CHARACTERS}
        if priority := headers.get(PRIORITY_HEADER):
            parameters["priority"] = priority
        return cls(printable_id(headers.get(ID_HEADER, "").encode("latin-1")), parameters)
