import dataclasses
import json

import pytest
from vllm.config import StructuredOutputsConfig

from triton_stencil.engine.settings import Settings
from triton_stencil.errors import SetupError
from triton_stencil.matching.plan import JsonStyle


def read(folder, content):
    text = content if isinstance(content, str) else json.dumps({"model": "m", **content})
    (folder / "model.json").write_bytes(text.encode())
    return Settings.read(folder)


def test_a_file_as_people_save_it(tmp_path):
    text = '\ufeff{\r\n"model": "m", "enforce_eager": "false", "seed": "3", "dtype": null\r\n}\r\n'
    assert read(tmp_path, text).engine == {"model": "m", "enforce_eager": False, "seed": 3}


def test_structured_outputs_options_mean_what_they_say(tmp_path):
    options = {"disable_any_whitespace": "false", "disable_additional_properties": "true"}
    options |= {"backend": "guidance", "disable_fallback": True, "reasoning_parser": "qwen3"}
    settings = read(tmp_path, {"structured_outputs_config": options})
    assert settings.style == JsonStyle(disable_additional_properties=True)
    assert settings.reasoning_parser == "qwen3"
    vllms = dataclasses.asdict(StructuredOutputsConfig())
    assert read(tmp_path, {"structured_outputs_config": vllms}).style == JsonStyle()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"model": "m",}', "line 1, column 15"),
        ("[]", "must hold a JSON object"),
        ("{}", 'needs "model"'),
        ({"gpu_memory_utilisation": 0.5}, "'gpu_memory_utilization'"),
        ({"max_num_seqs": "many"}, "max_num_seqs: .*integer"),
        ({"stencil": {"jump_forwards": False}}, "'jump_forward'"),
        ({"stencil": {"tool_call_parser": "hermit"}}, "tool_call_parser"),
        ({"structured_outputs_config": {"disable_whitespace": True}}, "'disable_any_whitespace'"),
        ({"structured_outputs_config": {"disable_any_whitespace": "no"}}, "true or false"),
        ({"structured_outputs_config": ["xgrammar"]}, "structured_outputs_config: must be"),
        ({"enable_lora": True}, "multi_lora.json"),
    ],
)
def test_mistakes_are_named(tmp_path, content, message):
    with pytest.raises(SetupError, match=message):
        read(tmp_path, content)
