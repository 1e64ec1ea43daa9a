import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from support.engines import RUNNERS
from support.models import HYBRIDS, random_model
from support.server import ON_GPU

SCRIPT = Path(__file__).with_name("differential.py")
# ci/differential.sh runs every scenario in every set-up. The first one here has them all, so the
# others find their plain answers recorded.
SOME = ["schema", "copied values", "cached answers", "confidence"]
SETUPS = [
    ["v1", "sync"],
    ["v1", "async", *SOME, "ended numbers", "logprobs", "neighbours", "cancellation", "forks"],
    ["v2", "async", *SOME],
]


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    return tmp_path_factory.mktemp("plain")


def compare(*arguments):
    outcome = subprocess.run([sys.executable, SCRIPT, *arguments], capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    *results, counters = [json.loads(s) for s in outcome.stdout.splitlines() if s.startswith("{")]
    return {result["scenario"]: result for result in results}, Counter(counters)


def assert_work_was_skipped(counters):
    if not ON_GPU:
        assert 0 < counters["all_logits"] < counters["request_steps"] + counters["tokens_drafted"]


@pytest.mark.parametrize("setup", SETUPS, ids=lambda setup: "-".join(setup[:2]))
def test_same_answers_in_fewer_steps(setup, records):
    if setup[0] not in RUNNERS:
        pytest.skip("this vLLM release has no such model runner")
    results, counters = compare(*setup, "--records", records)
    assert results["schema"]["fast"] * 3 < results["schema"]["plain"]
    assert all(result["fast"] <= result["plain"] for result in results.values())
    if "forks" in results:
        assert results["forks"]["forked"]
    for name in ("copied values", "cached answers", "confidence"):
        assert results[name]["tokens_jumped"]
        assert results[name]["drafts_accepted"]
    if setup[0] == "v1":
        assert_work_was_skipped(counters)


@pytest.mark.long
@pytest.mark.parametrize("family", HYBRIDS)
def test_a_hybrid_gives_the_answers_of_plain_decoding(family):
    # The CPU's Gated DeltaNet has no float32.
    dtype = "bfloat16" if ON_GPU or family == "qwen3_5_text" else "float32"
    scenarios = ("indented", "replaced tokens", "cached answers", "preemption")
    options = ("--random", family, "--dtype", dtype, "--cache", "dense")
    results, _ = compare(RUNNERS[0], "async", *options, *scenarios)
    assert results["indented"]["fast"] * 3 < results["indented"]["plain"]


@pytest.mark.long
def test_bfloat16_answers_differ_only_at_near_ties():
    scenarios = (*SOME, "logprobs", "neighbours")
    results, _ = compare(RUNNERS[0], "async", "--dtype", "bfloat16", *scenarios)
    assert all(result["tokens_compared"] for result in results.values())


@pytest.mark.long
@pytest.mark.parametrize(
    ("family", "options"),
    [("llama", {"logit_scale": 0.5}), ("mistral", {}), ("qwen2", {}), ("qwen3", {})],
)
def test_each_family_gives_the_answers_of_plain_decoding(tmp_path, family, options):
    model = random_model(tmp_path, family, **options)
    scenarios = ("schema", "seeds", "logprobs", "chunked prefill", "neighbours")
    _, counters = compare(RUNNERS[0], "sync", "--model", model, *scenarios)
    if RUNNERS[0] == "v1":
        assert_work_was_skipped(counters)
