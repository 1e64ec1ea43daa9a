"""Comparing the two sides, and keeping their figures."""

from dataclasses import replace

import pytest

from triton_stencil.bench import report
from triton_stencil.bench.answers import Answer
from triton_stencil.bench.chart import draw_chart
from triton_stencil.bench.compare import Pair, pair_up
from triton_stencil.bench.results import Figures, Result
from triton_stencil.errors import SetupError


def result(server, task, seconds, **answer):
    answers = [Answer(**{"text": "{}", "tokens": 20, "latency": seconds, **answer})]
    return Result(server, task, task, "chat", "gateway", 1, seconds, 10 * seconds, answers)


def summary(*results):
    return report.tables(Figures(engine={}, results=results)).splitlines()[-1].split()[4:]


def test_each_task_meets_its_own_better_peer(tmp_path):
    results = [result("stencil", task, 1) for task in "abc"]
    results += [result("vllm", "a", 2), result("vllm-ngram", "a", 3)]
    results += [result("vllm", "b", 9), result("vllm-ngram", "b", 8)]
    pairs = pair_up(results)
    assert [(p.peer.server, p.speed_up) for p in pairs] == [("vllm", 2), ("vllm-ngram", 8)]
    assert summary(*results) == ["2", "of", "2", "4.00x", "2.00x", "a", "4.00x", "100%", "4.00x"]
    draw_chart(pairs, tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("ours", "why"),
    [
        (result("stencil", "b", 1, tokens=10), "10 tokens were written, and 20"),
        (result("stencil", "b", 1, tokens=40), "40 tokens were written, and 20"),
        (result("stencil", "b", 1, error="refused"), "more requests failed"),
        (result("stencil", "b", 1, prompt_tokens=7), "prompts differ"),
        (replace(result("stencil", "b", 1), repeated=1), "sent before"),
    ],
)
def test_unequal_work_does_not_pass_for_speed(ours, why):
    peer = result("vllm", "b", 50)
    assert why in Pair(ours, [peer]).doubt
    fair = result("stencil", "a", 1), result("vllm", "a", 2)
    assert summary(*fair, ours, peer)[:4] == ["1", "of", "2", "2.00x"]


def test_the_chat_of_a_mixed_load_meets_the_peer_that_was_best_for_it():
    sides = [("stencil", 1, 0.2), ("vllm", 3, 0.1), ("vllm-ngram", 2, 0.4)]
    results = [
        replace(result(name, "a", seconds), at_once=2, mixed=True, chat_latency_per_token=chat)
        for name, seconds, chat in sides
    ]
    assert summary(*results)[-1] == "0.50x"
    assert pair_up(results)[0].fewer_steps is None


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ('{"a": 1, "b": [2.0]}', '{\n  "b": [ 2 ],\n  "a": 1\n}', True),
        (" yes", "yes", True),
        ('{"a": "x y"}', '{"a": "x  y"}', False),
        ("[true]", "[1]", False),
        ("[12345678901234567890]", "[12345678901234567891]", False),
        ('"yes"', "yes", False),
    ],
)
def test_values_are_compared_not_their_spelling(one, other, same):
    assert Answer(one).agrees_with(Answer(other)) == same
    whole, streamed = Answer(), Answer()
    whole.add(None, [{"function": {"name": "f", "arguments": one}}], "tool_calls")
    for part in [{"name": "f"}, *({"arguments": letter} for letter in other)]:
        streamed.add(None, [{"index": 0, "function": part}], None)
    assert whole.agrees_with(streamed) == same


def test_saved_figures_merge_only_with_the_same_engine(tmp_path):
    path = tmp_path / "saved.json"
    saved = Figures(engine={"model": "m"}, results=[result(n, "a", 2) for n in ("vllm", "stencil")])
    path.write_text(saved.model_dump_json())
    figures = Figures.for_engine({"model": "m", "stencil": {"drafts": False}})
    figures.merge(path)
    assert figures == saved
    figures.add(result("no-drafts", "a", 4))
    figures.add(result("stencil", "a", 1))
    ratios = {pair.ours.server: pair.speed_up for pair in pair_up(figures.results)}
    assert ratios == {"no-drafts": 0.5, "stencil": 2}
    with pytest.raises(SetupError, match="measured with model 'm', not 'other'"):
        Figures.for_engine({"model": "other"}).merge(path)
