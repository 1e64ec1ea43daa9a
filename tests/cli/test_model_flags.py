import json
import shlex

import pytest

from triton_stencil.cli import model_flags
from triton_stencil.engine.settings import Settings
from triton_stencil.errors import SetupError
from triton_stencil.launch import triton


def parse(line):
    return model_flags.parse(shlex.split(line))


def test_each_flag_goes_to_its_owner(tmp_path):
    tritons = triton.known_flags(triton.triton_command(tmp_path))
    line = "--log-verbose 1 --max-model-len -1 --model-control=none -tp 2 --log-level=INFO"
    assert model_flags.split(line.split(), tritons) == (
        ["--log-verbose", "1", "--model-control=none"],
        ["--max-model-len", "-1", "-tp", "2", "--log-level=INFO"],
    )


def test_vllms_spellings_become_a_model_json_that_loads(tmp_path):
    (tmp_path / "template.jinja").write_text("{{ messages }}")
    given = parse(
        "--max_model_len 2K -tp 1 --no-enable-prefix-caching --served-model-name a b "
        "--compilation-config.mode 0 --structured-outputs-config.reasoning_parser qwen3 "
        "--disable-log-requests --enable-auto-tool-choice --tool-call-parser hermes "
        f"--chat-template {tmp_path}/template.jinja --stencil.max_requests 9"
    )
    assert given == {
        "max_model_len": 2048,
        "tensor_parallel_size": 1,
        "enable_prefix_caching": False,
        "served_model_name": ["a", "b"],
        "compilation_config": {"mode": 0},
        "structured_outputs_config": {"reasoning_parser": "qwen3"},
        "disable_log_requests": True,
        "stencil": {
            "max_requests": 9,
            "tool_call_parser": "hermes",
            "chat_template": "{{ messages }}",
        },
    }
    (tmp_path / "model.json").write_text(json.dumps(given | {"model": "m"}))
    settings = Settings.read(tmp_path)
    assert settings.reasoning_parser == "qwen3"
    assert settings.engine_arguments().compilation_config.mode == 0


def test_a_folder_keeps_the_name_that_was_typed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").mkdir()
    settings = model_flags.model_settings("./mine", [])
    assert settings == {"model": str(tmp_path / "mine"), "served_model_name": "./mine"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--max-num-seqs many", "--max-num-seqs: .*many"),
        ("--dtype float7", "--dtype: invalid choice"),
        ("--no-such-flag", "unrecognized arguments: --no-such-flag"),
        ("--compilation-config.nothing 1", "--compilation-config.*nothing"),
        ("--chat-template nowhere.jinja", "--chat-template: .*nowhere.jinja"),
        ("--stencil 3", "must be a JSON object"),
    ],
)
def test_mistakes_are_named(line, message):
    with pytest.raises(SetupError, match=f"(?s){message}"):
        parse(line)
