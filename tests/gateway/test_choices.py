import asyncio

from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk

from triton_stencil.gateway.backend import Piece
from triton_stencil.gateway.chat import ChatBody
from triton_stencil.gateway.choices import ChoicesBody
from triton_stencil.gateway.exchange import Exchange


def test_choices_first_appear_in_order_whichever_answers_first():
    async def pieces():
        for index in (2, 0, 3, 1):
            yield Piece(index, "text")

    async def chunks():
        body = ChoicesBody.parse({"model": "m", "stream": True}, "body")
        events = body.enveloped("chat", pieces(), Exchange(), lambda piece: {"text": piece.text})
        return [(c["index"], c["text"]) async for event in events for c in event["choices"]]

    texts = [(index, "text") for index in (2, 0, 3, 1)]
    assert asyncio.run(chunks()) == [(0, ""), (1, ""), *texts]


def chat_events(**fields):
    scores = [{"7": {"decoded_token": "a", "logprob": -1.0, "rank": 1, "bytes": [97]}}]

    async def pieces():
        for index in (0, 1):
            yield Piece(index, "a", logprobs=scores, finish_reason="stop")

    async def events():
        body = ChatBody.parse({"model": "m", "messages": [], "logprobs": True, **fields}, "body")
        return [event async for event in body.answer(pieces(), Exchange())]

    return asyncio.run(events())


def test_openais_client_counts_each_streamed_logprob_once():
    state = ChatCompletionStreamState()
    for event in chat_events(stream=True):
        state.handle_chunk(ChatCompletionChunk.model_validate(event))
    assert [len(c.logprobs.content) for c in state.get_final_completion().choices] == [1, 1]


def test_a_whole_chat_answer_has_its_required_nulls():
    (answer,) = chat_events()
    nulls = [(c["message"]["refusal"], c["logprobs"]["refusal"]) for c in answer["choices"]]
    assert nulls == [(None, None)] * 2
