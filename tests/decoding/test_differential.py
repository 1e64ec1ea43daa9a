import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("differential.py")
# On a CPU, Model Runner V2 takes up to a second a token. ci/differential.sh runs it in full.
SETUPS = [
    ["v1", "sync"],
    ["v1", "async", "schema", "copied values", "logprobs", "neighbours", "cancellation"],
    ["v2", "async", "schema"],
]


@pytest.mark.parametrize("setup", SETUPS, ids=lambda setup: "-".join(setup[:2]))
def test_same_answers_in_fewer_steps(setup):
    outcome = subprocess.run([sys.executable, SCRIPT, *setup], capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    *results, counters = [json.loads(s) for s in outcome.stdout.splitlines() if s.startswith("{")]
    assert results[0]["fast"] * 5 < results[0]["plain"]
    assert all(result["fast"] <= result["plain"] for result in results)
    assert counters["drafts_accepted"] or setup[0] == "v2"
