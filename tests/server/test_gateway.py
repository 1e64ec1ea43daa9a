import enum
import json
import re
import socket

import openai
import pydantic
import pytest

from support.server import SETTINGS, wait_for

MODEL = "vllm_model"
ASK = [{"role": "user", "content": "What is the weather in Oslo?"}]


class City(enum.Enum):
    OSLO = "Oslo"
    LIMA = "Lima"


class Forecast(pydantic.BaseModel):
    """Look up the weather."""

    city: City
    rainy: bool | None


FORECAST = openai.pydantic_function_tool(Forecast)
A_FEW_WORDS = {"min_tokens": 5, "max_tokens": 5, "temperature": 0}
# Left to choose, a model this small may make its call again.
IN_WORDS = A_FEW_WORDS | {"tool_choice": "none"}


@pytest.fixture
def client(server):
    return server.openai()


def test_models(client):
    name, context = SETTINGS["model"], SETTINGS["max_model_len"]
    cards = [(model.id, model.root, model.max_model_len) for model in client.models.list()]
    assert cards == [(name, name, context), (MODEL, name, context)]
    assert client.models.retrieve(name).id == name
    for given in (name, ""):
        assert client.completions.create(model=given, prompt="Hi", max_tokens=1).model == name


def test_chat_parse_with_several_choices(client):
    request = {"model": MODEL, "messages": ASK, "extra_body": {"add_descriptions": False}}
    answer = client.chat.completions.parse(**request, response_format=Forecast, n=3)
    assert [choice.index for choice in answer.choices] == [0, 1, 2]
    assert all(isinstance(choice.message.parsed, Forecast) for choice in answer.choices)
    plain = client.chat.completions.create(**request, max_completion_tokens=2)
    assert answer.usage.prompt_tokens == plain.usage.prompt_tokens
    assert (plain.choices[0].finish_reason, plain.usage.completion_tokens) == ("length", 2)


def test_chat_stream(client):
    request = {"model": MODEL, "messages": ASK, "response_format": Forecast, "n": 2, "seed": 3}
    with client.chat.completions.stream(
        **request, stream_options={"include_usage": True}
    ) as stream:
        assert sum(event.type == "content.delta" for event in stream) >= 2
        streamed = stream.get_final_completion()
    whole = client.chat.completions.parse(**request)
    assert [c.message.parsed for c in streamed.choices] == [c.message.parsed for c in whole.choices]
    assert streamed.usage.total_tokens == whole.usage.total_tokens


def test_cut_off_value_is_reported_as_length(client):
    with pytest.raises(openai.LengthFinishReasonError):
        client.chat.completions.parse(
            model=MODEL, messages=ASK, response_format=Forecast, max_tokens=3
        )


def test_chat_tool_loop(client):
    messages = list(ASK)
    request = {"model": MODEL, "tools": [FORECAST], "parallel_tool_calls": False}
    for streamed in (False, True, False):
        if streamed:
            with client.chat.completions.stream(
                **request, messages=messages, tool_choice="required"
            ) as stream:
                answer = stream.get_final_completion()
        else:
            answer = client.chat.completions.parse(
                **request, messages=messages, tool_choice="required"
            )
        assert answer.choices[0].finish_reason == "tool_calls"
        (call,) = answer.choices[0].message.tool_calls
        assert isinstance(call.function.parsed_arguments, Forecast)
        messages.append(answer.choices[0].message)
        messages.append({"role": "tool", "tool_call_id": call.id, "content": "Sunny"})
    last = client.chat.completions.create(**request, messages=messages, extra_body=IN_WORDS)
    assert last.choices[0].message.content


def test_chat_logprobs(client):
    answer = client.chat.completions.create(
        model=MODEL, messages=ASK, max_tokens=4, temperature=0, logprobs=True, top_logprobs=3
    )
    scores = answer.choices[0].logprobs.content
    assert "".join(score.token for score in scores) == answer.choices[0].message.content
    assert all(len(s.top_logprobs) == 3 and s.top_logprobs[0].token == s.token for s in scores)


@pytest.mark.parametrize(
    "fields",
    [
        {"guided_choice": ["🦊", "🦉"], "max_tokens": 8},
        {"messages": [{"role": "user", "content": "Repeat: 🦊🦊🦊🦊"}], "max_tokens": 12},
    ],
    ids=["constrained", "free"],
)
def test_each_token_has_its_own_bytes(client, fields):
    (choice,) = client.chat.completions.create(
        model=MODEL, messages=ASK, temperature=0, logprobs=True, top_logprobs=2, extra_body=fields
    ).choices
    scores = choice.logprobs.content
    whole = b"".join(bytes(score.bytes) for score in scores)
    assert whole.decode(errors="ignore") == choice.message.content
    assert any(score.token.startswith("\\x") for score in scores)
    for first, second in (score.top_logprobs for score in scores):
        assert first.bytes and second.bytes
        assert first.bytes != second.bytes and first.token != second.token


def test_completions_tell_parts_of_characters_apart(client):
    (choice,) = client.completions.create(
        model=MODEL, prompt="Hi", logprobs=2, extra_body={"guided_regex": "[🦊🦉]!"}
    ).choices
    scores = choice.logprobs
    last_part = scores.tokens.index("!") - 1
    assert scores.top_logprobs[last_part].keys() == {"bytes:\\x8a", "bytes:\\x89"}
    assert scores.text_offset[last_part : last_part + 2] == [0, 1]


def test_responses_parse_and_stream(client):
    request = {"model": MODEL, "input": "Oslo?", "text_format": Forecast, "temperature": 0}
    whole = client.responses.parse(**request, instructions="Be brief.")
    assert isinstance(whole.output_parsed, Forecast)
    with client.responses.stream(**request, instructions="Be brief.") as stream:
        events = list(stream)
        streamed = stream.get_final_response()
    assert [event.sequence_number for event in events] == list(range(len(events)))
    deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
    assert "".join(deltas) == whole.output_text
    assert streamed.output_parsed == whole.output_parsed
    assert streamed.usage.total_tokens == whole.usage.total_tokens
    cut = client.responses.create(model=MODEL, input="Count.", max_output_tokens=1, temperature=0)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")


def test_responses_tool_loop(client):
    items = list(ASK)
    request = {"model": MODEL, "tools": [FORECAST], "parallel_tool_calls": False}
    first = client.responses.parse(**request, input=items, tool_choice="required")
    for answer in (first, None):
        if answer is None:
            choice = {"type": "function", "name": "Forecast"}
            with client.responses.stream(**request, input=items, tool_choice=choice) as stream:
                answer = stream.get_final_response()
        (call,) = answer.output
        assert isinstance(call.parsed_arguments, Forecast)
        items += [call, {"type": "function_call_output", "call_id": call.call_id, "output": "Sun"}]
    assert client.responses.create(**request, input=items, extra_body=IN_WORDS).output_text


@pytest.mark.parametrize("stream", [True, False])
def test_responses_custom_tool_in_a_namespace(client, stream):
    grammar = {"type": "grammar", "syntax": "regex", "definition": r"\d \+ \d"}
    custom = {"type": "custom", "name": "sum", "format": grammar}
    tools = [
        {"type": "web_search"},
        {"type": "namespace", "name": "math", "description": "Sums", "tools": [custom]},
    ]
    request = {"model": MODEL, "tools": tools, "parallel_tool_calls": False, "stream": stream}
    answer = client.responses.create(**request, input=ASK, tool_choice="required")
    (call,) = (list(answer)[-1].response if stream else answer).output
    assert (call.type, call.namespace, call.name) == ("custom_tool_call", "math", "sum")
    assert re.fullmatch(grammar["definition"], call.input)
    result = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "9"}
    request |= {"stream": False, "input": [*ASK, call, result], "extra_body": IN_WORDS}
    assert client.responses.create(**request).output_text


def test_responses_logprobs(client):
    answer = client.responses.create(
        model=MODEL,
        input="Hi",
        max_output_tokens=3,
        include=["message.output_text.logprobs"],
        top_logprobs=2,
    )
    scores = answer.output[0].content[0].logprobs
    assert "".join(score.token for score in scores) == answer.output_text
    assert {len(score.top_logprobs) for score in scores} == {2}


def test_usage_in_every_chunk(client):
    options = {"include_usage": True, "continuous_usage_stats": True}
    chunks = client.chat.completions.create(
        model=MODEL, messages=ASK, stream=True, stream_options=options, extra_body=A_FEW_WORDS
    )
    counts = [chunk.usage.completion_tokens for chunk in chunks]
    assert counts == sorted(counts) and counts[0] >= 1 and counts[-1] == 5


def test_an_id_follows_its_request_into_the_access_log(server):
    client, sent = server.openai(), 'a "b"'
    ask = {"model": MODEL, "prompt": "A secret", "extra_headers": {"X-Request-Id": sent}}
    ask["extra_body"] = A_FEW_WORDS
    # Two at once, since the engine's own ids must differ.
    streams = [client.completions.create(**ask, stream=True) for _ in range(2)]
    for stream in streams:
        assert stream.response.headers["x-request-id"] == "a%20%22b%22"
        assert {chunk.id for chunk in stream} == {"cmpl-a%20%22b%22"}
    with pytest.raises(openai.BadRequestError) as refused:
        client.completions.create(**ask, top_p=7)
    assert (refused.value.request_id, refused.value.param) == ("a%20%22b%22", "top_p")

    def logged():
        lines = re.findall(r'{"time".*"a%20%22b%22".*}', server.log.read_text())
        return len(lines) == 3 and list(map(json.loads, lines))

    entries = [(e["status"], e.get("error"), e.get("output_tokens")) for e in wait_for(logged, 5)]
    assert entries == [(200, None, 5), (200, None, 5), (400, "INVALID_ARG", None)]
    assert "A secret" not in server.log.read_text()


def test_completions_with_several_prompts(client):
    request = {"model": MODEL, "prompt": ["A:", "B:"], "n": 2, "echo": True}
    request["extra_body"] = {"guided_choice": [" yes"]}
    expected = ["A: yes", "A: yes", "B: yes", "B: yes"]
    assert [choice.text for choice in client.completions.create(**request).choices] == expected
    texts = [""] * 4
    for chunk in client.completions.create(**request, stream=True):
        texts[chunk.choices[0].index] += chunk.choices[0].text
    assert texts == expected


@pytest.mark.parametrize(
    "constraint",
    [
        {"structured_outputs": {"regex": "up|down"}},
        {"guided_regex": "up|down"},
        {"grammar": 'root ::= "up" | "down"'},
        {"grammar": {"type": "xgrammar", "value": 'root ::= "up" | "down"'}},
    ],
)
def test_other_servers_spellings(client, constraint):
    answer = client.chat.completions.create(model=MODEL, messages=ASK, extra_body=constraint)
    assert answer.choices[0].message.content in ("up", "down")


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("fields", "status", "message"),
    [
        ({"guided_regex": "a**"}, 400, "guided_regex"),
        ({"temprature": 1}, 400, "'temperature'"),
        ({"use_beam_search": True}, 400, "'use_beam_search' is not supported"),
        ({"max_completion_tokens": 0}, 400, "INVALID_ARG: max_completion_tokens: "),
        ({"model": "other"}, 404, "no such model"),
        ({"n": 128, "messages": []}, 400, "messages"),
        ({"user": "a" * 17_000_000}, 413, "limit"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_errors_come_before_any_stream(client, stream, fields, status, message):
    with pytest.raises(openai.APIStatusError, match=message) as error:
        client.chat.completions.create(model=MODEL, messages=ASK, stream=stream, extra_body=fields)
    assert error.value.status_code == status
    assert error.value.body["type"] == "invalid_request_error"


def test_error_inside_a_stream(client):
    chunks = client.chat.completions.create(
        model=MODEL,
        messages=ASK,
        stream=True,
        stop="!",
        extra_body={"guided_regex": "[a-z]{200}!."},
    )
    with pytest.raises(openai.APIError, match="stop: '!'"):
        list(chunks)


def test_stored_responses_are_refused_by_name(client):
    with pytest.raises(openai.BadRequestError, match="previous_response_id"):
        client.responses.create(model=MODEL, input="Hi", previous_response_id="resp_1")
    with pytest.raises(openai.BadRequestError, match="stored responses"):
        client.responses.retrieve("resp_1")


def test_image_urls_are_never_fetched(client):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.png"
        content = [{"type": "image_url", "image_url": {"url": url}}]
        with pytest.raises(openai.BadRequestError, match="fetches nothing"):
            client.chat.completions.create(model=MODEL, messages=[{**ASK[0], "content": content}])
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize("stream", [True, False])
def test_hanging_up_cancels(server, stream):
    def cancelled():
        return server.metric("stencil:requests_total", outcome="CANCELLED")

    before = cancelled()
    body = {"model": MODEL, "prompt": "1", "max_tokens": 2000, "ignore_eos": True, "stream": stream}
    data = json.dumps(body)
    with socket.create_connection(("127.0.0.1", server.ports["gateway"])) as connection:
        head = f"POST /v1/completions HTTP/1.1\r\nHost: a\r\nContent-Length: {len(data)}\r\n\r\n"
        connection.sendall((head + data).encode())
        wait_for(lambda: server.metric("stencil:requests_running"))
    wait_for(
        lambda: cancelled() == before + 1 and not server.metric("stencil:requests_running"), 20
    )


def test_nvidias_metrics_and_ours(server):
    names = ["vllm:generation_tokens_total", "vllm:request_params_n_sum"]
    server.settled(names[0])
    before = [server.metric(name) for name in names]
    refused = server.metric("stencil:refusals_total", cause="top_p")
    server.text("Hi", max_tokens=3, ignore_eos=True, n=2)
    with pytest.raises(Exception, match=re.escape("top_p")):
        server.text("Hi", top_p=3)
    assert server.settled(names[0]) == before[0] + 6
    assert server.metric(names[1]) == before[1] + 2
    assert server.metric("stencil:refusals_total", cause="top_p") == refused + 1
    for name in ("time_to_first_token", "time_per_output_token", "e2e_request_latency"):
        assert server.metric(f"vllm:{name}_seconds_sum") > 0
