import asyncio
import random
import threading

import pytest
from transformers import AutoTokenizer

from support.server import MODEL
from triton_stencil.compat.tokenizers import refuse_if_far_too_long
from triton_stencil.request.size import run_by_size


@pytest.fixture(scope="module")
def encode():
    return AutoTokenizer.from_pretrained(MODEL).encode


@pytest.mark.parametrize(
    ("subject", "aside"),
    [
        ([{"role": "user", "content": "Hi"}] * 20, False),
        ({"messages": [{"content": "a" * 100_000}]}, True),
        ({"a" * 100_000: 1}, True),
        ([[0] * 100] * 100, True),
        (bytearray(100_000), True),
    ],
    ids=lambda value: str(value)[:20],
)
def test_only_large_work_leaves_the_event_loop(subject, aside):
    thread = asyncio.run(run_by_size(subject, threading.current_thread))
    assert (thread is not threading.current_thread()) == aside


def test_a_prompt_that_just_fits_is_never_refused(encode):
    rng = random.Random(0)
    long_tokens = [" international", " characteristics", " " * 40, "-" * 64, "\n", " é"]
    for _ in range(5):
        text = "".join(rng.choices(long_tokens, k=10_000))
        refuse_if_far_too_long(text, encode, len(encode(text)))


def test_a_prompt_that_cannot_fit_is_counted_only_in_part(encode):
    pieces = []
    with pytest.raises(ValueError, match="maximum context length is 20000"):
        refuse_if_far_too_long("word " * 500_000, lambda p: pieces.append(p) or encode(p), 20_000)
    assert sum(map(len, pieces)) < 150_000
