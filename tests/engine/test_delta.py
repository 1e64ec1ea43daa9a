import random
from dataclasses import replace

import pytest

from triton_stencil.engine.delta import Delta


def test_a_run_of_quotes_ends_one_part():
    parts = Delta('{"a": """}').cut_after_quotes()
    assert [part.text for part in parts] == ['{"', 'a"', ': """', "}"]


@pytest.mark.parametrize("seed", range(20))
def test_parts_join_to_the_whole_and_only_the_last_ends_it(seed):
    text = "".join(random.Random(seed).choices('"a\n', k=seed))
    whole = Delta(
        text, num_tokens=3, logprobs=[{1: None}], num_input_tokens=2, finish_reason="stop"
    )
    joined = Delta()
    for part in replace(whole).cut_after_quotes():
        assert joined.finish_reason is None
        joined.extend(part)
    assert joined == whole


def test_pieces_of_one_call_join_in_one_entry():
    def begun(index, arguments):
        return {"index": index, "id": "x", "function": {"name": "f", "arguments": arguments}}

    def more(index, arguments):
        return {"index": index, "function": {"arguments": arguments}}

    whole = Delta()
    for calls in ([begun(0, "{")], [more(0, '"a": 1'), more(0, "}"), begun(1, "")], [more(1, "{")]):
        whole.extend(Delta(tool_calls=calls))
    assert whole.tool_calls == [begun(0, '{"a": 1}'), begun(1, "{")]
