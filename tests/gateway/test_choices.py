import asyncio

from triton_stencil.gateway.backend import Piece, Usage
from triton_stencil.gateway.body import Body
from triton_stencil.gateway.choices import enveloped


def test_choices_first_appear_in_order_whichever_answers_first():
    async def pieces():
        for index in (2, 0, 3, 1):
            yield Piece(index, "text")

    async def chunks():
        body = Body.parse({"model": "m", "stream": True}, "body")
        events = enveloped(body, "chat", pieces(), Usage(), lambda piece: {"text": piece.text})
        return [(c["index"], c["text"]) async for event in events for c in event["choices"]]

    texts = [(index, "text") for index in (2, 0, 3, 1)]
    assert asyncio.run(chunks()) == [(0, ""), (1, ""), *texts]
