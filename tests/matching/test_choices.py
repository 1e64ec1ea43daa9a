import json
from dataclasses import replace
from random import Random

import pytest

from support.texts import smol_vocabulary
from triton_stencil.constraints.choice import plan_choice
from triton_stencil.matching import choices
from triton_stencil.matching.masks import allowed_tokens, empty_mask
from triton_stencil.matching.matcher import Matcher
from triton_stencil.matching.parsers import compile_plan

LABELS = ["card", "card_payment_fee", "card_payment_due", "pending top up", "résumé 🦊", "no"]


def state(matcher):
    (row := empty_mask(matcher.vocabulary)).fill(-1)
    matcher.fill_mask(row)
    return allowed_tokens(row).tolist(), matcher.forced_tokens(), matcher.forced_bytes()


@pytest.mark.parametrize("room", [0, 8000, choices.MOST_BYTES])
def test_sharing_a_tree_changes_nothing(room, monkeypatch):
    monkeypatch.setattr(choices, "MOST_BYTES", room)
    vocabulary, random = smol_vocabulary(), Random(0)
    plan = plan_choice(json.dumps(LABELS), spaced=True)
    makers = [compile_plan(replace(plan, is_choice=is_on), vocabulary) for is_on in (True, False)]
    for _ in range(40):
        shared, alone = (Matcher(new_parser(), vocabulary) for new_parser in makers)
        while not alone.ended:
            if random.random() < 0.2:
                shared.rollback(count := random.randint(0, len(alone.tokens)))
                alone.rollback(count)
            expected = state(alone)
            if random.random() < 0.5:
                assert state(shared) == expected
            token = random.choice(expected[0] if random.random() < 0.8 else range(200))
            assert shared.consume(token) == alone.consume(token)
        assert shared.ended and vocabulary.text(shared.tokens[:-1]).decode().lstrip() in LABELS
