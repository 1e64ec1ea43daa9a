"""Stencil's backend, as the gateway sees it."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from triton_stencil.gateway.catalog import Catalog, Route
from triton_stencil.gateway.client import Client, Outputs
from triton_stencil.gateway.errors import ApiError
from triton_stencil.gateway.exchange import Exchange, Usage
from triton_stencil.request.size import run_by_size

# For each field of `Usage`, the output that counts it.
COUNTS = {
    "input_tokens": "num_input_tokens",
    "output_tokens": "num_output_tokens",
    "cached_tokens": "num_cached_tokens",
    "reasoning_tokens": "num_reasoning_tokens",
}
# Each response repeats these. The other counts are of what is new.
REPEATED_COUNTS = ("input_tokens", "cached_tokens")
ALWAYS_WANTED = {f"return_{name}": True for name in ("finish_reason", *COUNTS.values())}
# A reply repeats what it says of a prompt for each choice, and is built in memory.
MAX_PROMPT_BYTES = 64_000_000


@dataclass
class Piece:
    """What one of Triton's responses adds to one choice."""

    index: int
    text: str = ""
    reasoning: str = ""
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    logprobs: list[dict[str, Any]] = field(default_factory=list)
    finish_reason: str | None = None
    stop_reason: int | str | None = None
    token_ids: list[int] = field(default_factory=list)
    # In a choice's last piece: `confidence` and `closed`, where the choice has them.
    findings: dict[str, Any] = field(default_factory=dict)
    # In a choice's first piece: the outputs that describe the prompt, by name.
    prompt: dict[str, Any] | None = None


class Backend:
    """Its methods take a client's name for a model, and raise `ApiError`."""

    def __init__(self, address: str) -> None:
        self._client = Client(address)
        self.catalog = Catalog(self._client)

    async def close(self) -> None:
        await self._client.close()

    async def check_health(self) -> None:
        """Triton 2.51 reports ready even while an engine is down, so ask each model."""
        if not (models := await self._client.our_models()):
            raise ApiError("UNAVAILABLE", "Triton has no model of this backend loaded")
        for model in models:
            await self._client.describe(model)

    async def generate(
        self, model: str, inputs: dict[str, Any], exchange: Exchange
    ) -> AsyncGenerator[Piece, None]:
        """Closing the iterator cancels the generation."""
        begun: set[int] = set()
        finished: set[int] = set()
        prompt: dict[str, Any] = {}
        counted = Usage()
        async with aclosing(self.infer(model, inputs | ALWAYS_WANTED, exchange)) as responses:
            async for outputs in responses:
                _count(outputs, counted, exchange.usage)
                prompt |= await _read_prompt(outputs, exchange)
                for index in range(len(outputs["text_output"])):
                    piece = _piece(outputs, index)
                    if index in finished or piece == Piece(index):
                        continue
                    if index not in begun:
                        begun.add(index)
                        piece.prompt = prompt
                    if piece.finish_reason:
                        finished.add(index)
                    yield piece

    async def ask(self, model: str, inputs: dict[str, Any], exchange: Exchange) -> Outputs:
        """For a request that has one response."""
        (outputs,) = [outputs async for outputs in self.infer(model, inputs, exchange)]
        return outputs

    async def infer(
        self, model: str, inputs: dict[str, Any], exchange: Exchange
    ) -> AsyncGenerator[Outputs, None]:
        try:
            async with aclosing(
                self._send(self.catalog.guess(model), inputs, exchange)
            ) as responses:
                async for outputs in responses:
                    yield outputs
                return
        except ApiError as error:
            if error.code != "NOT_FOUND":  # That one only ever comes before any output.
                raise
        route = await self.catalog.find(model)
        async with aclosing(self._send(route, inputs, exchange)) as responses:
            async for outputs in responses:
                yield outputs

    def _send(
        self, route: Route, inputs: dict[str, Any], exchange: Exchange
    ) -> AsyncGenerator[Outputs, None]:
        parameters = inputs.get("sampling_parameters", {}) | exchange.parameters
        if route.adapter and parameters.setdefault("lora_name", route.adapter) != route.adapter:
            raise ApiError("INVALID_ARG", "lora_name: model names another adapter; keep one")
        routing = {"sampling_parameters": parameters, "served_model_name": route.served_name}
        return self._client.infer(route.model, inputs | routing, exchange.id)


def _count(outputs: Outputs, counted: Usage, total: Usage) -> None:
    """`counted` is one prompt's share of `total`, which a completion's prompts have in common."""
    for name, output in COUNTS.items():
        before = getattr(counted, name)
        new = sum(outputs[output]) - (before if name in REPEATED_COUNTS else 0)
        setattr(counted, name, before + new)
        setattr(total, name, getattr(total, name) + new)


async def _read_prompt(outputs: Outputs, exchange: Exchange) -> dict[str, Any]:
    texts = {name: values[0] for name, values in outputs.items() if name.startswith("prompt_")}
    if not texts:
        return {}
    exchange.prompt_bytes += sum(map(len, texts.values())) * len(outputs["text_output"])
    if exchange.prompt_bytes > MAX_PROMPT_BYTES:
        raise ApiError(
            "INVALID_ARG",
            f"the prompts' logprobs and token ids, times n, are over {MAX_PROMPT_BYTES:,} bytes; "
            "send fewer prompts at once, or lower n",
        )

    def read() -> dict[str, Any]:
        return {k: v.decode() if k == "prompt_text" else json.loads(v) for k, v in texts.items()}

    return await run_by_size(texts, read)


def _piece(outputs: Outputs, index: int) -> Piece:
    def text(name: str) -> str:
        return outputs[name][index].decode() if name in outputs else ""

    def value(name: str) -> Any:
        return json.loads(outputs[name][index]) if name in outputs else None

    reason = text("finish_reason")
    return Piece(
        index,
        text("text_output"),
        text("reasoning"),
        value("tool_calls") or [],
        value("logprobs") or [],
        None if reason == "None" else reason,
        value("stop_reason"),
        value("token_ids") or [],
        {name: found for name in ("confidence", "closed") if (found := value(name)) is not None},
    )
