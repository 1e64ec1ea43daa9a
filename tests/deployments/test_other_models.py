import base64
import io
import json

import jsonschema
import pytest
from PIL import Image

from support.models import tiny_llama
from support.schemas import TICKET, TOOLS, assert_valid_calls, record
from support.server import Refused, wait_for

pytestmark = pytest.mark.long


def picture(colour):
    file = io.BytesIO()
    Image.new("RGB", (64, 64), colour).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def test_images_under_a_constraint(deploy):
    settings = {"model": "HuggingFaceTB/SmolVLM-256M-Instruct", "max_model_len": 1024}
    settings |= {"mm_processor_kwargs": {"do_image_splitting": False}}
    settings |= {"limit_mm_per_prompt": {"image": 1}}
    question = "What colour is this image?"
    schema = record(the_colour_of_the_image={"enum": ["red", "blue"]})
    with deploy("vision", settings) as server:
        prompt = f"<|im_start|>User:<image>{question}<end_of_utterance>\nAssistant:"
        sampling = {"temperature": 0, "guided_json": schema}
        (answer,) = server.responses(prompt, sampling, image=[picture("red")])
        assert json.loads(answer["text_output"][0]) == {"the_colour_of_the_image": "red"}
        image = {
            "type": "image_url",
            "image_url": {"url": f"data:image/png;base64,{picture('blue')}"},
        }
        messages = [{"role": "user", "content": [image, {"type": "text", "text": question}]}]
        chat = server.openai(api_key="sesame").chat.completions
        answer = chat.create(model="vision", messages=messages, extra_body=sampling)
        assert "blue" in answer.choices[0].message.content
        # Its header passes our limits, so it is vLLM that finds the pixels missing.
        image["image_url"]["url"] = f"data:image/png;base64,{picture('blue')[:80]}"
        with pytest.raises(Refused, match=r"^INVALID_ARG: messages: .*truncated"):
            server.responses(None, {"messages": messages})
        for images in (["not an image"], [picture("red")] * 2, [picture("red")] * 33):
            with pytest.raises(Refused, match=r"^INVALID_ARG: .*image"):
                server.responses(prompt, sampling, image=images)


@pytest.mark.parametrize("parser", ["llama3_json", "qwen3_coder", "pythonic"])
def test_a_familys_own_call_format(deploy, tmp_path, parser):
    settings = tiny_llama(tmp_path / "model", extra_token="<|python_tag|>")
    with deploy(parser, settings | {"stencil": {"tool_call_parser": parser}}) as server:
        sampling = {"tools": TOOLS[:1], "parallel_tool_calls": False, "max_tokens": 300}
        assert_valid_calls(server.chat("Hi", tool_choice="required", **sampling)["tool_calls"])
        assert server.chat("Hi", **sampling | {"max_tokens": 3})["tool_calls"] == []


def test_jump_forward_can_be_turned_off(deploy, tmp_path):
    settings = tiny_llama(tmp_path / "model") | {"stencil": {"jump_forward": False}}
    with deploy("plain", settings) as server:
        answer = server.generate("Hi", {"guided_json": TICKET}, return_num_output_tokens=True)
        assert server.settled("stencil:model_steps_total") == answer["num_output_tokens"]


def test_metrics_outlive_a_reload(deploy, repository, tmp_path):
    settings = tiny_llama(tmp_path / "model")
    with deploy("reloaded", settings) as server:
        server.text("Hi", max_tokens=1)
        changed = settings | {"max_model_len": 256}
        (repository / "reloaded" / "1" / "model.json").write_text(json.dumps(changed))
        server.post("repository/models/reloaded/load")
        wait_for(lambda: "successfully unloaded 'reloaded'" in server.log.read_text())
        server.text("Hi", max_tokens=1)
        assert server.settled("stencil:requests_total") == 2


def test_a_users_scheduler_and_worker_extension_keep_routing(deploy, tmp_path):
    theirs = {"scheduler_cls": "vllm.v1.core.sched.scheduler.Scheduler"}
    theirs |= {"worker_extension_cls": "json.JSONDecoder"}
    with deploy("theirs", tiny_llama(tmp_path / "model") | theirs) as server:
        assert server.text("Hi", grammar='root ::= "ok"') == "ok"
        jsonschema.validate(json.loads(server.text("Hi", guided_json=TICKET)), TICKET)
        assert server.log.read_text().count("names a scheduler_cls") == 1
