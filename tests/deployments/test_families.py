"""The formats that have no tag in vLLM, or no template, through Triton on dummy weights.

Such weights write what `logit_bias` pushes them to, and the penalties let each push work once.
"""

import json

import jsonschema
import pytest

from support.families import dummy_model, real_tokenizer, stand_in, template
from support.models import TINY
from support.schemas import TICKET, TOOLS, assert_valid_calls
from support.server import Refused
from support.turns import ASK

pytestmark = pytest.mark.long

LLAMA = TINY | {"architectures": ["LlamaForCausalLM"], "model_type": "llama"}
GPT_OSS = TINY | {"architectures": ["GptOssForCausalLM"], "model_type": "gpt_oss", "head_dim": 64}
GPT_OSS |= {"num_local_experts": 2, "num_experts_per_tok": 1, "torch_dtype": "bfloat16"}
DESCRIBED = [one | {"function": one["function"] | {"description": "D."}} for one in TOOLS]
GRAMMAR = {"type": "grammar", "syntax": "regex", "definition": '[0-9]{3} "é"'}
CUSTOM = {"type": "custom", "name": "run", "description": "D.", "format": GRAMMAR}
# For each family: the tokens that make it think "a", and the token that makes it call.
PUSHES = {
    "gemma4": (["<|channel>", "a", "<channel|>"], "<|tool_call>"),
    "lfm2": (["<think>", "a", "</think>"], "<|tool_call_start|>"),
    "openai": (["<|channel|>", "analysis", "<|message|>", "a", "<|end|>"], " to"),
    "deepseek_v4": (["a", "</think>"], "<"),
}


@pytest.fixture(scope="module", params=PUSHES)
def family(request):
    return request.param


@pytest.fixture(scope="module")
def tokenizer(family):
    if family == "openai":
        return real_tokenizer("gpt-oss")
    if family == "deepseek_v4":
        return stand_in(eos_token="<｜end▁of▁sentence｜>", chat_template=None)
    return stand_in(chat_template=template("gemma4_v5" if family == "gemma4" else "lfm2_2_5_v2"))


@pytest.fixture(scope="module")
def server(deploy, tmp_path_factory, family, tokenizer):
    config = GPT_OSS if family == "openai" else LLAMA
    stops = {"gemma4": ["<turn|>", "<|tool_response>"], "openai": ["<|call|>"]}.get(family, ())
    settings = dummy_model(tmp_path_factory.mktemp(family), tokenizer, config, stops)
    settings |= {"max_model_len": 2048}
    if family == "deepseek_v4":  # vLLM sets this for the real architecture.
        settings["tokenizer_mode"] = family
    with deploy(family, settings) as running:
        assert f"calls: {family}, enforced" in running.log.read_text()
        yield running


@pytest.fixture(scope="module")
def pushed(family, tokenizer):
    def sampling(*more):
        texts = [*PUSHES[family][0], *more]
        tokens = [tokenizer.encode(text, add_special_tokens=False)[0] for text in texts]
        bias = {token: 3.9 - place / 2 for place, token in enumerate(tokens)}
        penalties = {"frequency_penalty": 2, "presence_penalty": 2}
        return {"logit_bias": bias, "temperature": 0, "max_tokens": 600} | penalties

    return sampling


def streamed(server, sampling):
    chunks = server.responses(None, sampling | {"messages": ASK}, stream=True)
    first, *rest = [call for chunk in chunks for call in json.loads(chunk["tool_calls"][0])]
    kind, key = ("custom", "input") if "custom" in first else ("function", "arguments")
    first[kind][key] += "".join(call[kind][key] for call in rest)
    texts = ("".join(chunk[name][0] for chunk in chunks) for name in ("reasoning", "text_output"))
    return *texts, first


def test_thoughts_then_a_schema(server, pushed):
    answer = server.chat("Hi", guided_json=TICKET, **pushed())
    assert answer["reasoning"] == "a"
    jsonschema.validate(json.loads(answer["text_output"]), TICKET)


def test_thoughts_then_free_text(server, pushed):
    answer = server.chat("Hi", **pushed() | {"max_tokens": len(pushed()["logit_bias"])})
    assert (answer["reasoning"], answer["text_output"]) == ("a", "")


@pytest.mark.parametrize("choice", ["required", "auto"])
def test_thoughts_then_a_call_that_can_be_sent_back(server, pushed, family, choice):
    sampling = {"tools": DESCRIBED[:1], "tool_choice": choice, "parallel_tool_calls": False}
    if (family, choice) == ("deepseek_v4", "auto"):  # Several tokens begin its call.
        sampling["guided_json"] = TICKET
    sampling |= pushed(PUSHES[family][1])
    thoughts, content, call = streamed(server, sampling)
    assert (thoughts, content) == ("a", "")
    assert_valid_calls([call])
    assert server.chat("Save it.", **sampling)["tool_calls"][0]["function"] == call["function"]
    result = {"role": "tool", "tool_call_id": call["id"], "content": "Sunny"}
    messages = [*ASK, {"role": "assistant", "reasoning": "a", "tool_calls": [call]}, result]
    again = {"messages": messages, "tools": DESCRIBED, "max_tokens": 1}
    echoed = {"exclude_input_in_output": False, "return_finish_reason": True}
    prompt = server.generate(None, again, **echoed)["text_output"]
    assert "Sunny" in prompt and prompt.count("get_weather") > 1


def test_a_custom_tool(server, pushed):
    sampling = {"tools": [CUSTOM], "tool_choice": {"type": "custom", "name": "run"}}
    *_, call = streamed(server, sampling | pushed())
    assert call["custom"]["input"][3:] == ' "é"' and call["custom"]["input"][:3].isdigit()


def test_a_message_is_continued(server, family):
    messages = [*ASK, {"role": "assistant", "content": "One, two,"}]
    sampling = {"messages": messages, "continue_final_message": True, "guided_regex": "7"}
    answer = server.generate(None, sampling, exclude_input_in_output=False)
    assert answer["text_output"].endswith("One, two,7") and not answer["reasoning"]
    if family == "openai":
        with pytest.raises(Refused, match=r"^INVALID_ARG: continue_final_message"):
            server.generate(None, sampling | {"tools": TOOLS})
