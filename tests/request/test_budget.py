import json
from random import Random

import pytest
from vllm.v1.core.sched.utils import check_sequence_repetition

from triton_stencil.errors import InvalidRequest
from triton_stencil.request.budget import BudgetFields, RepetitionDetection


def test_budgets_as_triton_parameters_spell_them():
    loops = {"max_pattern_size": 8, "min_count": 3}
    sent = {
        "repetition_detection": json.dumps(loops),
        "thinking_token_budget": "0",
        "on_limit": None,
    }
    fields = BudgetFields.parse(sent, "")
    assert (fields.detects_loops, fields.max_thoughts, fields.on_limit) == (True, 0, None)
    off = BudgetFields.parse({"repetition_detection": {}, "thinking_token_budget": -1}, "")
    assert (off.detects_loops, off.max_thoughts) == (False, None)


@pytest.mark.parametrize(
    ("sent", "message"),
    [
        ({"on_limit": "finish"}, "on_limit: should be 'cut' or 'close'"),
        ({"thinking_token_budget": True}, "thinking_token_budget: must be a number"),
        ({"repetition_detection": {"max_pattern_size": 4}}, "needs a min_count of 2"),
        ({"repetition_detection": {"max_pattern_size": 513, "min_count": 2}}, "equal to 512"),
        ({"repetition_detection": {"max_patern_size": 4}}, "nearest known key"),
    ],
)
def test_a_bad_budget_is_named(sent, message):
    with pytest.raises(InvalidRequest, match=message):
        BudgetFields.parse(sent, "")


def test_each_loop_that_vllm_finds_is_found_with_its_last_round():
    random, loops = Random(0), 0
    for _ in range(300):
        sizes = sorted(random.randint(1, 4) for _ in range(2))
        detection = RepetitionDetection(
            min_pattern_size=sizes[0], max_pattern_size=sizes[1], min_count=random.randint(2, 3)
        )
        tokens = []
        while len(tokens) < 60 and not check_sequence_repetition(tokens, detection):
            tokens.append(random.randrange(2))
        if len(tokens) < 60:
            start, period = detection.loop_in(tokens)
            assert tokens[start + period :] == tokens[start:-period]
            assert len(tokens) - start >= period * detection.min_count
            assert detection.in_last_round(tokens[:-1]) >= period - 1
            loops += 1
    assert loops > 200
