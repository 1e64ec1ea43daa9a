"""/v1/chat/completions"""

from collections.abc import AsyncGenerator
from typing import Any, ClassVar

from triton_stencil.errors import InvalidRequest
from triton_stencil.gateway.backend import Backend, Piece, Usage
from triton_stencil.gateway.body import Body
from triton_stencil.gateway.choices import Events, Json, enveloped, ranked, token_name
from triton_stencil.request.fields import Boolean, Integer


class ChatBody(Body):
    """A request to /v1/chat/completions."""

    renamed: ClassVar[dict[str, str]] = {"max_completion_tokens": "max_tokens"}

    messages: Any
    logprobs: Boolean = False
    top_logprobs: Integer = 0

    def events(self, backend: Backend) -> Events:
        if self.top_logprobs and not self.logprobs:
            raise InvalidRequest("top_logprobs: needs logprobs; set that to true")
        inputs = self.inputs(
            messages=self.messages, logprobs=self.top_logprobs if self.logprobs else None
        )
        usage = Usage()
        return self.answer(backend.generate(self.model, inputs, usage), usage)

    def answer(self, pieces: AsyncGenerator[Piece, None], usage: Usage) -> Events:
        begun: set[int] = set()

        def as_choice(piece: Piece) -> Json:
            message: Json = {} if piece.index in begun else {"role": "assistant"}
            begun.add(piece.index)
            if piece.text or (message and not piece.tool_calls):
                message["content"] = piece.text
            elif not self.stream:
                message["content"] = None
            if not self.stream:
                message["refusal"] = None
            if piece.reasoning:  # Clients know it by either name.
                message["reasoning"] = message["reasoning_content"] = piece.reasoning
            if piece.tool_calls:
                message["tool_calls"] = piece.tool_calls
            return {"delta" if self.stream else "message": message, "logprobs": self._scores(piece)}

        kind = "chat.completion.chunk" if self.stream else "chat.completion"
        return enveloped(self, kind, pieces, usage, as_choice)

    def _scores(self, piece: Piece) -> Json | None:
        if not self.logprobs:
            return None
        positions = (ranked(position, self.top_logprobs) for position in piece.logprobs)
        content = [
            {**_score(own), "top_logprobs": list(map(_score, top))}
            for own, top in positions
            if own["bytes"] is not None  # OpenAI's API leaves out the end token too.
        ]
        return {"content": content, "refusal": None}


def _score(entry: Json) -> Json:
    return {"token": token_name(entry), "logprob": entry["logprob"], "bytes": entry["bytes"]}
