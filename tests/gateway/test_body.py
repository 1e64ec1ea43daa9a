import asyncio

import pytest

from triton_stencil.errors import InvalidRequest
from triton_stencil.gateway.backend import Backend
from triton_stencil.gateway.chat import ChatBody
from triton_stencil.gateway.completions import CompletionBody
from triton_stencil.gateway.embeddings import EmbeddingBody, TextEmbeddingBody
from triton_stencil.gateway.errors import ApiError
from triton_stencil.gateway.responses import ResponsesBody

LEAST = {
    ChatBody: {"messages": [{"role": "user", "content": "Hi"}]},
    CompletionBody: {"prompt": "Hi"},
    ResponsesBody: {"input": "Hi"},
}


def parsed(kind, fields):
    return kind.parse({"model": "m", **LEAST[kind], **fields}, "body")


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        (ChatBody, {"prompt_cache_retention": "24h", "prompt_cache_options": {"ttl": "30m"}}),
        (ResponsesBody, {"store": False, "include": ["reasoning.encrypted_content"]}),
        (ResponsesBody, {"reasoning": {"summary": "auto"}}),
        (ResponsesBody, {"top_logprobs": 0, "context_management": []}),
    ],
)
def test_what_asks_for_nothing_is_accepted(kind, fields):
    assert parsed(kind, fields) == parsed(kind, {})


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        (ChatBody, "moderation", {"model": "omni"}),
        (CompletionBody, "tools", [{"type": "function", "function": {"name": "f"}}]),
        (ResponsesBody, "context_management", [{"type": "compaction"}]),
        (ResponsesBody, "include", ["message.output_text.logprobs"]),
        (ResponsesBody, "logprobs", True),
        (ResponsesBody, "top_logprobs", 2),
        (ResponsesBody, "prompt", {"id": "stored"}),
    ],
)
def test_what_an_endpoint_cannot_give_is_refused_by_name(kind, key, value):
    with pytest.raises(InvalidRequest, match=f"'{key}' is not supported"):
        parsed(kind, {key: value})


def test_two_spellings_of_a_parameter_must_agree():
    body = parsed(ResponsesBody, {"reasoning_effort": "low"})
    assert body.inputs(reasoning_effort="low") == body.inputs(reasoning_effort=None)
    with pytest.raises(InvalidRequest, match="'reasoning_effort' is given twice"):
        body.inputs(reasoning_effort="high")


@pytest.mark.parametrize("kind", LEAST)
def test_a_prompt_cache_key_is_the_salt_where_there_is_none(kind):
    for salt, expected in [(None, "key"), ("", "key"), ("salt", "salt")]:
        body = parsed(kind, {"cache_salt": salt, "prompt_cache_key": "key"})
        assert body.passed_on == {"cache_salt": expected}
    with pytest.raises(InvalidRequest, match="'prompt_cache_key' must be a string"):
        parsed(kind, {"prompt_cache_key": 7})


def test_an_adapter_is_named_once(tmp_path):
    async def ask():
        backend = Backend(f"unix:{tmp_path}/unused")
        try:
            await anext(parsed(ChatBody, {"model": "m:a", "lora_name": "b"}).events(backend))
        finally:
            await backend.close()

    with pytest.raises(ApiError, match="INVALID_ARG: lora_name"):
        asyncio.run(ask())


def test_text_around_calls_goes_back_as_one_turn():
    calls = [{"type": "function_call", "call_id": name, "name": name} for name in "fg"]
    items = [
        {"role": "assistant", "content": "Before"},
        calls[0],
        {"role": "assistant", "content": [{"type": "output_text", "text": "After"}]},
        calls[1],
        {"type": "function_call_output", "call_id": "f", "output": "Done"},
        *({"role": "assistant", "content": text} for text in ("One", "Two")),
    ]
    turn, result, *rest = parsed(ResponsesBody, {"input": items}).messages()
    assert [part["text"] for part in turn["content"]] == ["Before", "After"]
    assert [call["id"] for call in turn["tool_calls"]] == ["f", "g"]
    assert (result["role"], [message["content"] for message in rest]) == ("tool", ["One", "Two"])


@pytest.mark.parametrize("ids", [[5, 6], [[5, 6], [7]], ["text", [5]]])
def test_token_ids_are_embedded_only_where_allowed(ids):
    body = {"model": "m", "input": ids}
    with pytest.raises(InvalidRequest, match=r"^body/input: .*check_embedding_ctx_length=False"):
        TextEmbeddingBody.parse(body, "body")
    assert EmbeddingBody.parse(body, "body").input in (ids, [ids])
