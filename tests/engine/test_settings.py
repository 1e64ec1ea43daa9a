import dataclasses
import json

import pytest
from vllm.config import StructuredOutputsConfig

from triton_stencil.engine.settings import Settings
from triton_stencil.errors import SetupError
from triton_stencil.matching.plan import JsonStyle


def read(folder, content, encoding="utf-8"):
    text = content if isinstance(content, str) else json.dumps({"model": "m", **content})
    (folder / "model.json").write_bytes(text.encode(encoding))
    return Settings.read(folder)


def test_a_file_as_people_save_it(tmp_path):
    text = '\ufeff{\r\n"model": "m", "enforce_eager": "false", "seed": "3", "dtype": null\r\n}\r\n'
    assert read(tmp_path, text).engine == {"model": "m", "enforce_eager": False, "seed": 3}


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32", "utf-8-sig"])
def test_a_file_in_any_unicode_encoding(tmp_path, encoding):
    assert read(tmp_path, '{"model": "modèle"}', encoding).engine == {"model": "modèle"}


def test_a_file_that_is_not_unicode_is_named(tmp_path):
    with pytest.raises(SetupError, match="save it as UTF-8"):
        read(tmp_path, '{"model": "modèle"}', "cp1252")


def test_a_harmless_key_that_vllm_has_removed_only_warns(tmp_path):
    settings = read(tmp_path, {"disable_log_requests": True, "use_v2_block_manager": None})
    assert settings.engine == {"model": "m"}
    (warning,) = settings.warnings
    assert "disable_log_requests" in warning


@pytest.mark.parametrize(
    ("given", "names"), [(None, ("m",)), ("one", ("one",)), (["a", "b"], ("a", "b"))]
)
def test_served_names(tmp_path, given, names):
    assert read(tmp_path, {"served_model_name": given}).served_names == names


def test_objects_become_vllms_config_classes(tmp_path):
    given = {"kv_transfer_config": {"kv_connector": "NixlConnector", "kv_role": "kv_both"}}
    given["limit_mm_per_prompt"] = {"image": 2}
    arguments = read(tmp_path, given).engine_arguments()
    assert arguments.kv_transfer_config.kv_role == "kv_both"
    assert arguments.limit_mm_per_prompt == {"image": 2}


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
        ({"jump_forward": False}, 'move it to "stencil": {"jump_forward"'),
        ({"rope_scaling": {"factor": 2}}, "rope_scaling: .* use hf_overrides"),
        ({"served_model_name": 7}, "served_model_name: .*string"),
        ({"enable_lora": True}, "multi_lora.json"),
    ],
)
def test_mistakes_are_named(tmp_path, content, message):
    with pytest.raises(SetupError, match=message):
        read(tmp_path, content)
