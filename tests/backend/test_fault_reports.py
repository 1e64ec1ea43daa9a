import pytest

from triton_stencil.backend.faults import Faults
from triton_stencil.engine.tally import Tally
from triton_stencil.errors import Cancelled, InvalidRequest, StencilError, Unavailable, Violation

PROMPT = "the user's words"


def report(error):
    """What the client is told, what is logged, and what is counted."""
    tally, log = Tally(), []
    try:
        raise error from KeyError(PROMPT)
    except BaseException as caught:
        told = Faults(tally, log.append).for_client(caught).for_client()
    return told, log, tally.take()


@pytest.mark.parametrize("kind", [ValueError, AssertionError, BaseException])
def test_an_exception_is_internal_and_is_logged_without_its_message(kind):
    told, (entry,), counted = report(kind(PROMPT))
    assert told.startswith("INTERNAL: ")
    assert entry.startswith(kind.__name__) and "in report" in entry and "KeyError" in entry
    assert PROMPT not in told + entry
    assert counted == {("stencil:faults_total", ()): [1]}


def test_a_fault_that_another_process_reported_is_logged_and_counted_too():
    told, (entry,), counted = report(StencilError("the worker failed"))
    assert told == "INTERNAL: the worker failed"
    assert "the worker failed" in entry
    assert counted


@pytest.mark.parametrize("kind", [InvalidRequest, Violation, Unavailable, Cancelled])
def test_other_outcomes_are_no_faults(kind):
    assert report(kind(PROMPT)) == (f"{kind.code}: {PROMPT}", [], {})
