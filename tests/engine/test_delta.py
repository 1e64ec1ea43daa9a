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
