import random

import pytest

from triton_stencil.chat.thoughts import ThoughtSplitter


@pytest.mark.parametrize(
    ("text", "begun", "expected"),
    [
        ("<think>a</b></think>\n\n{}\n", False, ("a</b>", "{}\n")),
        ("a </thin</think>b</think>", True, ("a </thin", "b</think>")),
        ("<thin air>", False, ("", "<thin air>")),
        ("\n<think>", False, ("", "\n<think>")),
        ("<think>cut </th", False, ("cut </th", "")),
        ("<thi", False, ("", "<thi")),
    ],
)
def test_the_split_does_not_depend_on_the_chunks(text, begun, expected):
    rng = random.Random(0)
    for _ in range(50):
        cuts = [0, *sorted(rng.choices(range(len(text) + 1), k=rng.randrange(8))), len(text)]
        splitter = ThoughtSplitter("<think>", "</think>", begun)
        parts = [
            splitter.split(text[cuts[n] : cuts[n + 1]], last=n == len(cuts) - 2)
            for n in range(len(cuts) - 1)
        ]
        assert tuple(map("".join, zip(*parts, strict=True))) == expected
