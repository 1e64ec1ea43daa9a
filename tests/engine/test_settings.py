import json

import pytest

from triton_stencil.engine.settings import Settings
from triton_stencil.errors import SetupError


def read(folder, content):
    text = content if isinstance(content, str) else json.dumps({"model": "m", **content})
    (folder / "model.json").write_bytes(text.encode())
    return Settings.read(folder)


def test_a_file_as_people_save_it(tmp_path):
    text = '\ufeff{\r\n"model": "m", "enforce_eager": "false", "seed": "3", "dtype": null\r\n}\r\n'
    assert read(tmp_path, text).engine == {"model": "m", "enforce_eager": False, "seed": 3}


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
        ({"enable_lora": True}, "multi_lora.json"),
    ],
)
def test_mistakes_are_named(tmp_path, content, message):
    with pytest.raises(SetupError, match=message):
        read(tmp_path, content)
