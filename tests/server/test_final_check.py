"""Answers that really fail the final check. No grammar can enforce a back-reference."""

import json

import pytest

from support.schemas import TOOLS
from support.server import Refused

COUNTERS = ("stencil:checks_failed_total", "stencil:retries_total", "stencil:faults_total")


def with_a_double_letter(pattern):
    """The grammar enforces `pattern`, and only the final check asks for a double letter."""
    return {"guided_json": {"type": "string", "pattern": pattern, "allOf": [{"pattern": r"(.)\1"}]}}


@pytest.fixture
def news(server):
    """Returns the rise in `COUNTERS`, and the log's new lines, since the test began."""

    def counts():
        server.settled(COUNTERS[0])
        return [server.metric(name) for name in COUNTERS]

    before, logged = counts(), len(server.log.read_text())
    return lambda: (
        [now - then for now, then in zip(counts(), before, strict=True)],
        server.log.read_text()[logged:],
    )


def ask(server, sampling, stream):
    """Every piece of text that the client got, and its error if it got one."""
    pieces, final = [], False
    with server.stream() as connection:
        connection.send("Two letters:", sampling, stream=stream)
        try:
            while not final:
                outputs, final = connection.receive()
                pieces += filter(None, outputs["text_output"])
        except Refused as refusal:
            return pieces, str(refusal)
    return pieces, None


def test_an_answer_that_always_fails_is_an_error_and_never_streamed(server, news):
    for stream in (False, True):
        pieces, error = ask(server, with_a_double_letter("^qzvk[xy]$"), stream)
        assert pieces == []
        assert error.startswith("INVALID_ARG: guided_json: the output at # breaks `pattern`")
        assert "qzvk" in error
    counted, log = news()
    assert counted == [8, 6, 0]
    assert log.count("guided_json: the final check failed on `pattern`") == 8
    assert log.count("in attempt 4 of 4; giving up") == 2
    assert "qzvk" not in log


def test_a_retry_mends_an_answer_and_a_stream_gets_only_the_one_that_passed(server, news):
    # Each attempt picks "a" or "b" twice, nearly at random, so about half of them fail.
    sampling = with_a_double_letter("^[ab]{2}$") | {"temperature": 2}
    outcomes = []
    for seed in range(0, 32, 4):  # A retry uses the next seed.
        outcome = ask(server, sampling | {"seed": seed}, stream=False)
        assert ask(server, sampling | {"seed": seed}, stream=True) == outcome
        outcomes.append(outcome)
    texts = {json.loads(text) for pieces, _ in outcomes for text in pieces}
    assert texts and texts <= {"aa", "bb"}
    gave_up = 2 * sum(error is not None for _, error in outcomes)
    (failed, retried, faults), log = news()
    assert retried > 3 * gave_up  # So some retry succeeded.
    assert (failed, faults) == (retried + gave_up, 0)
    assert log.count("; retrying") == retried


def test_refusals_are_no_faults(server, news):
    for sampling, named in [
        ({"allowed_token_ids": [10**6]}, "allowed_token_ids"),
        ({"tools": TOOLS, "guided_json": "{not JSON"}, "guided_json"),
        ({"logit_bias": {10**6: 1}}, "logit_bias"),
        ({"messages": [{"role": "user", "content": "word " * 3000}]}, "messages: .*2048"),
    ]:
        with pytest.raises(Refused, match=f"^INVALID_ARG: .*{named}"):
            server.responses(None if "messages" in sampling else "Hi", sampling)
    assert news()[0] == [0, 0, 0]
