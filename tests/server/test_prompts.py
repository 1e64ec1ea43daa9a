"""Prompts as token ids, cut short, or only counted."""

import json
import uuid

import openai
import pytest

from support.server import SETTINGS, Refused

MODEL = "vllm_model"
TEXT = "The capital of France is"
ASK = [{"role": "user", "content": "Hi"}]
GREEDY = {"max_tokens": 3, "temperature": 0}


@pytest.fixture
def client(server):
    return server.openai()


@pytest.fixture
def post(server, client):
    url = f"http://{server.address('gateway')}"
    return lambda path, **body: client.post(url + path, body=body, cast_to=object)


def test_tokenize_and_back(post):
    answer = post("/tokenize", prompt=TEXT, return_token_strs=True)
    assert (answer["count"], answer["max_model_len"]) == (5, SETTINGS["max_model_len"])
    assert answer["token_strs"][:2] == ["The", "Ġcapital"]
    assert post("/detokenize", tokens=answer["tokens"]) == {"prompt": TEXT}
    assert post("/tokenize", prompt="")["tokens"] == []
    assert post("/detokenize", tokens=[]) == {"prompt": ""}
    assert post("/tokenize", prompt=" a" * 30_000)["count"] == 30_000  # Far past the context.


def test_a_chat_is_counted_as_it_is_served(client, post):
    chat = {"messages": ASK, "tools": [{"type": "function", "function": {"name": "ping"}}]}
    answer = post("/v1/chat/completions", **chat, max_tokens=1, return_token_ids=True)
    assert post("/tokenize", **chat)["tokens"] == answer["prompt_token_ids"]
    assert post("/tokenize", **chat, add_generation_prompt=False)["count"] < len(
        answer["prompt_token_ids"]
    )


def test_token_ids_give_the_texts_answer(server, client, post):
    ids = post("/tokenize", prompt=TEXT)["tokens"]
    request = {"model": MODEL, "echo": True, "extra_body": {"return_token_ids": True}, **GREEDY}
    (of_text,) = client.completions.create(**request, prompt=TEXT).choices
    assert client.completions.create(**request, prompt=ids).choices == [of_text]
    assert post("/detokenize", tokens=ids + of_text.token_ids)["prompt"] == of_text.text
    assert server.generate(None, GREEDY, input_ids=ids)["text_output"] == of_text.text


@pytest.mark.parametrize("ids", [[1, 10**6], [[1], [-1]], [[]], [1, True], [2**40], [1] * 3000])
def test_bad_token_ids_are_refused(client, ids):
    with pytest.raises(openai.BadRequestError, match="INVALID_ARG: prompt"):
        client.completions.create(model=MODEL, prompt=ids)


def test_truncation(server, post):
    def kept(text, size, **sampling):
        sampling |= {"truncate_prompt_tokens": size, "max_tokens": 2}
        return server.generate(text, sampling, return_prompt_text=True)["prompt_text"]

    assert kept(TEXT, 2) == " France is"
    assert kept(TEXT, 2, truncation_side="right") == "The capital"
    assert kept(TEXT, -1) == TEXT
    assert kept("a " * 30_000 + TEXT, 2) == " France is"
    with pytest.raises(Refused, match="truncate_prompt_tokens: is over"):
        kept(TEXT, 10**6)
    long = [{"role": "user", "content": "a " * 30_000}]
    answer = post("/v1/chat/completions", messages=long, truncate_prompt_tokens=9, max_tokens=1)
    assert answer["usage"]["prompt_tokens"] == 9
    fitted = post("/tokenize", messages=long, truncate_prompt_tokens=-1)
    assert fitted["count"] == SETTINGS["max_model_len"] - 1


def test_cached_tokens_are_counted(server, client):
    ask = [{"role": "user", "content": f"{uuid.uuid4()} {'one two three ' * 45}"}]
    first = client.chat.completions.create(model=MODEL, messages=ask, max_tokens=1, n=2).usage
    assert first.prompt_tokens_details.cached_tokens == 0
    again = client.responses.create(model=MODEL, input=ask, max_output_tokens=1).usage
    assert 0 < again.input_tokens_details.cached_tokens < again.input_tokens


def test_stop_reason_top_p_of_zero_and_priority(server):
    greedy = server.text(TEXT, **GREEDY)
    assert server.text(TEXT, max_tokens=3, top_p=0, priority=-1, length_penalty=1.0) == greedy
    answer = server.generate(TEXT, {"stop": greedy[-2:], **GREEDY}, return_stop_reason=True)
    assert json.loads(answer["stop_reason"]) == greedy[-2:]


def test_a_request_for_another_name_is_refused(server):
    with pytest.raises(Refused, match="NOT_FOUND"):
        server.generate(TEXT, served_model_name="another")


def test_generate_takes_tritons_request_id(server):
    assert server.generate(TEXT, GREEDY, id="mine")["id"] == "mine"
