"""Every field of vLLM's and OpenAI's own request types is known to the gateway."""

import json
from typing import get_type_hints

import pytest
from openai.types import completion_create_params
from openai.types.chat import completion_create_params as chat_create_params
from openai.types.responses import response_create_params

from triton_stencil.compat.lookup import find
from triton_stencil.gateway.body import LABELS
from triton_stencil.gateway.chat import ChatBody
from triton_stencil.gateway.completions import CompletionBody
from triton_stencil.gateway.responses import ResponsesBody
from triton_stencil.request.sampling import SamplingFields

ASK = [{"role": "user", "content": "Hi"}]
# They route, bill or store a request on OpenAI's servers, or need a feature that is refused.
OPENAIS_OWN = {"access_programs", "background_options", "image", "storage_routing"}


def vllm_type(module, name):
    home = "vllm.entrypoints.openai"
    return find(f"{home}.{module}.protocol:{name}", f"{home}.protocol:{name}")


ENDPOINTS = [
    (
        ChatBody,
        {"messages": ASK},
        vllm_type("chat_completion", "ChatCompletionRequest"),
        chat_create_params.CompletionCreateParamsBase,
    ),
    (
        CompletionBody,
        {"prompt": "Hi"},
        vllm_type("completion", "CompletionRequest"),
        completion_create_params.CompletionCreateParamsBase,
    ),
    (
        ResponsesBody,
        {"input": "Hi"},
        vllm_type("responses", "ResponsesRequest"),
        response_create_params.ResponseCreateParamsBase,
    ),
]


@pytest.mark.parametrize(("kind", "least", "of_vllm", "of_openai"), ENDPOINTS)
def test_each_is_sorted_on_purpose_and_accepted_at_its_default(kind, least, of_vllm, of_openai):
    known = {*kind.model_fields, *kind.passes_on, *kind.renamed, *kind.unsupported, *LABELS}
    assert {*of_vllm.model_fields, *get_type_hints(of_openai)} - known - OPENAIS_OWN == set()
    body = kind.read(json.loads(of_vllm(**least).model_dump_json()))
    SamplingFields.parse(body.passed_on, "")
