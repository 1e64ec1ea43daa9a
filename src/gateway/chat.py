"""/v1/chat/completions"""

from collections.abc import AsyncGenerator
from typing import Any, ClassVar

from triton_stencil.errors import InvalidRequest
from triton_stencil.gateway.backend import Backend, Piece
from triton_stencil.gateway.body import Events, Json
from triton_stencil.gateway.choices import ChoicesBody
from triton_stencil.gateway.exchange import Exchange
from triton_stencil.gateway.scores import chat_scores
from triton_stencil.request.fields import Boolean, Integer


class ChatBody(ChoicesBody):
    """A request to /v1/chat/completions."""

    places: ClassVar[dict[str, str]] = {"logprobs": "top_logprobs"}

    messages: Any
    logprobs: Boolean = False
    top_logprobs: Integer = 0

    def events(self, backend: Backend, exchange: Exchange) -> Events:
        if self.top_logprobs and not self.logprobs:
            raise InvalidRequest("top_logprobs: needs logprobs; set that to true")
        inputs = self.inputs(
            messages=self.messages, logprobs=self.top_logprobs if self.logprobs else None
        )
        return self.answer(backend.generate(self.model, inputs, exchange), exchange)

    def answer(self, pieces: AsyncGenerator[Piece, None], exchange: Exchange) -> Events:
        begun: set[int] = set()

        def as_choice(piece: Piece) -> Json:
            message: Json = {} if piece.index in begun else {"role": "assistant"}
            begun.add(piece.index)
            text = self._echoed() + piece.text if message else piece.text
            if text or (message and not piece.tool_calls):
                message["content"] = text
            elif not self.stream:
                message["content"] = None
            if not self.stream:
                message["refusal"] = None
            if piece.reasoning and self.include_reasoning:  # Clients know it by either name.
                message["reasoning"] = message["reasoning_content"] = piece.reasoning
            if piece.tool_calls:
                message["tool_calls"] = piece.tool_calls
            return {"delta" if self.stream else "message": message, "logprobs": self._scores(piece)}

        kind = "chat.completion.chunk" if self.stream else "chat.completion"
        return self.enveloped(kind, pieces, exchange, as_choice)

    def _echoed(self) -> str:
        """As in vLLM, `echo` repeats a last message that is the assistant's own."""
        match self.echo and self.messages:
            case [*_, {"role": "assistant", "content": str(text)}]:
                return text
            case [*_, {"role": "assistant", "content": list(parts)}]:
                return "\n".join(part.get("text") or "" for part in parts if isinstance(part, dict))
        return ""

    def _scores(self, piece: Piece) -> Json | None:
        if not self.logprobs:
            return None
        content = chat_scores(piece.logprobs, self.top_logprobs, self.return_tokens_as_token_ids)
        return {"content": content, "refusal": None}
