"""Which exceptions are the client's fault, and which the server's."""

import json
import re
from types import SimpleNamespace

import pytest
from vllm.sampling_params import SamplingParams
from vllm.v1.engine.exceptions import EngineDeadError

from triton_stencil import compat
from triton_stencil.engine.answer import Answer
from triton_stencil.engine.job import Job
from triton_stencil.engine.outputs import Output, retracted
from triton_stencil.errors import InvalidRequest, StencilError, Unavailable
from triton_stencil.matching.plan import JsonStyle
from triton_stencil.matching.vocabulary import Vocabulary
from triton_stencil.protocol import DEAD_END, FAULT, RETRACT
from triton_stencil.request.generation import parse_request


def our_bug(*_, **__):
    retracted([], RETRACT + "not numbers")


def our_bug_under_vllm():
    SamplingParams(bad_words=["a"]).update_from_tokenizer(SimpleNamespace(encode=our_bug))


def test_vllms_validation_blames_the_request():
    with pytest.raises(InvalidRequest, match=r"^field: .*top_p"), compat.errors.refusals("field"):
        SamplingParams(top_p=7)
    with pytest.raises(InvalidRequest, match=r"^reasoning_effort: "):
        compat.chat.chat_request({"messages": [], "reasoning_effort": "heroic"})


@pytest.mark.parametrize("bug", [our_bug, our_bug_under_vllm, lambda: json.loads("{")])
def test_a_value_error_from_anywhere_else_does_not(bug):
    with pytest.raises(ValueError), compat.errors.refusals():
        bug()


@pytest.mark.parametrize(("error", "errored"), [(EngineDeadError(), False), (ValueError(), True)])
def test_whatever_a_dead_engine_raises_means_unavailable(error, errored):
    llm = SimpleNamespace(errored=errored)
    with pytest.raises(Unavailable, match="gone"), compat.errors.engine_errors(llm, "gone"):
        raise error


@pytest.mark.parametrize(
    ("stop_reason", "told"),
    [
        (FAULT + "KeyError", "INTERNAL: .*KeyError"),
        (DEAD_END + "too many items", "INVALID_ARG: guided_regex: too complex"),
        (DEAD_END, "INVALID_ARG: guided_regex: .*cannot be completed"),
    ],
)
def test_the_plugins_stop_reasons(stop_reason, told):
    request = parse_request({"text_input": "Hi"}, '{"guided_regex": "a"}', JsonStyle())
    family = SimpleNamespace(vocabulary=Vocabulary.of_bytes())
    answer = Answer(Job(request, {"prompt_token_ids": [1]}, None), family)
    with pytest.raises(StencilError) as raised:
        answer.read(Output([], [], "", "stop", stop_reason))
    assert re.match(told, raised.value.for_client())
