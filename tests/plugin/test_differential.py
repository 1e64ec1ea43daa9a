import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from support.models import random_model

SCRIPT = Path(__file__).with_name("differential.py")
# On a CPU, Model Runner V2 takes up to a second a token. ci/differential.sh runs it in full.
SETUPS = [
    ["v1", "sync"],
    [
        "v1",
        "async",
        "schema",
        "copied values",
        "ended numbers",
        "logprobs",
        "neighbours",
        "cancellation",
    ],
    ["v2", "async", "schema"],
]


def compare(*arguments):
    outcome = subprocess.run([sys.executable, SCRIPT, *arguments], capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    *results, counters = [json.loads(s) for s in outcome.stdout.splitlines() if s.startswith("{")]
    return results, counters


def assert_work_was_skipped(counters):
    if not torch.cuda.is_available():
        assert 0 < counters["all_logits"] < counters["request_steps"] + counters["tokens_drafted"]


@pytest.mark.parametrize("setup", SETUPS, ids=lambda setup: "-".join(setup[:2]))
def test_same_answers_in_fewer_steps(setup):
    results, counters = compare(*setup)
    assert results[0]["fast"] * 5 < results[0]["plain"]
    assert all(result["fast"] <= result["plain"] for result in results)
    if setup[0] == "v1":
        assert counters["drafts_accepted"]
        assert_work_was_skipped(counters)


@pytest.mark.long
@pytest.mark.parametrize(
    ("family", "options"),
    [("llama", {"logit_scale": 0.5}), ("mistral", {}), ("qwen2", {}), ("qwen3", {})],
)
def test_each_family_gives_the_same_answers_when_streamlined(tmp_path, family, options):
    model = random_model(tmp_path, family, **options)
    scenarios = ("schema", "seeds", "logprobs", "chunked prefill", "neighbours")
    _, counters = compare("v1", "sync", "--model", model, *scenarios)
    assert_work_was_skipped(counters)
