import asyncio

import pytest

from triton_stencil.errors import InvalidRequest
from triton_stencil.gateway.backend import Backend
from triton_stencil.gateway.chat import ChatBody
from triton_stencil.gateway.completions import CompletionBody
from triton_stencil.gateway.embeddings import EmbeddingBody, TextEmbeddingBody
from triton_stencil.gateway.errors import ApiError
from triton_stencil.gateway.exchange import Exchange
from triton_stencil.gateway.responses import ResponsesBody

LEAST = {
    ChatBody: {"messages": [{"role": "user", "content": "Hi"}]},
    CompletionBody: {"prompt": "Hi"},
    ResponsesBody: {"input": "Hi"},
}


def parsed(kind, fields):
    return kind.read({"model": "m", **LEAST[kind], **fields})


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        (ChatBody, {"prompt_cache_retention": "24h", "prompt_cache_options": {"ttl": "30m"}}),
        (ChatBody, {"store": True, "verbosity": "low", "prediction": {"content": "Hi"}}),
        (ChatBody, {"cache_prompt": True, "prompt_id": "a", "tags": [], "schema_version": 2}),
        (ChatBody, {"extra_body": {}, "stream_options": {"chunk_label": 1}, "trace_id": "a"}),
        (ResponsesBody, {"store": True, "client_metadata": {"a": "b"}}),
        (ResponsesBody, {"reasoning": {"summary": "detailed"}, "text": {"verbosity": "low"}}),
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
        (ChatBody, "use_beam_search", True),
        (ChatBody, "json_schema", {"type": "object"}),
        (ChatBody, "extra_body", {"guided_choice": ["a"]}),
        (ChatBody, "reasoning", {"effort": "low"}),
        (ResponsesBody, "logprobs", True),
        (ResponsesBody, "prompt", {"id": "stored"}),
    ],
)
def test_what_an_endpoint_cannot_give_is_refused_by_name(kind, key, value):
    with pytest.raises(InvalidRequest, match=f"'{key}' is not supported"):
        parsed(kind, {key: value})


@pytest.mark.parametrize(
    ("key", "hint"),
    [
        ("temprature", "'temperature'"),
        ("tpo_p", "'top_p'"),
        ("maxTokens", "'max_tokens'"),
        ("responseFormat", "'response_format'"),
        ("structured_output", "'structured_outputs'"),
        ("guided_jsn", "'guided_json'"),
        ("guided_json_schema", "structured_outputs"),
        ("output_schema", "structured_outputs"),
    ],
)
def test_a_near_miss_is_refused_with_a_hint(key, hint):
    with pytest.raises(InvalidRequest, match=f"^unknown key '{key}'; .*{hint}"):
        parsed(ChatBody, {key: 1})


def test_the_lower_of_two_token_limits_holds():
    for limits in ((5, 9), (9, 5)):
        fields = dict(zip(("max_tokens", "max_completion_tokens"), limits, strict=True))
        assert parsed(ChatBody, fields).passed_on == {"max_tokens": 5}


RESULT = {"type": "function_call_output", "call_id": "a", "output": 7}
ITEMS = [
    {"type": "reasoning"},
    {"role": "assistant", "content": "Hm"},
    *({"type": "function_call", "name": name} for name in "fg"),
    RESULT,
]
TOOLS = [{"type": "web_search"}, {"type": "function", "name": "f"}]


@pytest.mark.parametrize(
    ("kind", "fields", "theirs", "own"),
    [
        (ChatBody, {"top_p": 7}, "sampling_parameters/top_p", "top_p"),
        (ChatBody, {"max_completion_tokens": 0}, "max_tokens", "max_completion_tokens"),
        (ChatBody, {}, "sampling_parameters/logprobs", "top_logprobs"),
        (CompletionBody, {}, "input_ids", "prompt"),
        (ResponsesBody, {}, "response_format/json_schema/schema", "text/format/schema"),
        (ResponsesBody, {"tools": TOOLS}, "tools/0/function/parameters", "tools/1/parameters"),
        (ResponsesBody, {"instructions": "Be"}, "messages/1/role", "input/0/role"),
        (ResponsesBody, {"input": ITEMS}, "messages/0/tool_calls/1/id", "input/3/call_id"),
        (ResponsesBody, {"input": ITEMS}, "messages/0/content/0/text", "input/1/content/0/text"),
        (ResponsesBody, {"input": ITEMS}, "messages/1/content", "input/4/output"),
    ],
)
def test_errors_name_the_field_as_the_client_sent_it(kind, fields, theirs, own):
    error = ApiError("INVALID_ARG", f"{theirs}: is bad").renamed(parsed(kind, fields).own_place)
    assert (error.message, error.body()["error"]["param"]) == (f"{own}: is bad", own)


@pytest.mark.parametrize("item", [{"type": "item_reference", "id": "msg_1"}, {"id": "msg_1"}])
def test_a_reference_to_a_stored_item_names_its_remedy(item):
    with pytest.raises(InvalidRequest, match=r"^input/0: .*store: false"):
        parsed(ResponsesBody, {"input": [item]}).messages()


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
            await anext(
                parsed(ChatBody, {"model": "m:a", "lora_name": "b"}).events(backend, Exchange())
            )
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
    with pytest.raises(InvalidRequest, match=r"^input: .*check_embedding_ctx_length=False"):
        TextEmbeddingBody.read(body)
    assert EmbeddingBody.read(body).input in (ids, [ids])
