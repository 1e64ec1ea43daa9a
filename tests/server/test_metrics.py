"""vLLM's series count what clients asked for, whatever the engine did to answer it."""

import json
import uuid
from contextlib import contextmanager

import pytest

from support.server import MODEL, Refused, wait_for

PER_CHOICE = [
    "time_to_first_token_seconds_count",
    "e2e_request_latency_seconds_count",
    "request_queue_time_seconds_count",
    "request_prefill_time_seconds_count",
    "request_decode_time_seconds_count",
    "request_prompt_tokens_count",
    "request_generation_tokens_count",
    "request_success_total",
]
OTHERS = [
    "prompt_tokens_total",
    "generation_tokens_total",
    "request_generation_tokens_sum",
    "prefix_cache_queries_total",
    "prefix_cache_hits_total",
    "inter_token_latency_seconds_count",
    "inter_token_latency_seconds_sum",
    "e2e_request_latency_seconds_sum",
]
OURS = ["drafts_accepted_total", "tokens_jumped_total", "request_steps_total"]
REASONS = ["stop", "length", "abort", "error"]
COUNTS = {"return_num_input_tokens": True, "return_num_output_tokens": True}


def read(server):
    counts = {name: server.metric(f"vllm:{name}", model_name=MODEL) for name in PER_CHOICE + OTHERS}
    counts |= {name: server.metric(f"stencil:{name}") for name in OURS}
    ends = {r: server.metric("vllm:request_success_total", finished_reason=r) for r in REASONS}
    return counts | ends


@contextmanager
def rises(server):
    """After the block, the dict holds how far each series has risen."""
    server.settled("stencil:model_steps_total")
    before, risen = read(server), {}
    yield risen
    server.settled("stencil:requests_total")
    risen |= {name: value - before[name] for name, value in read(server).items()}


def test_jumps_and_drafts_count_as_the_requests_own_tokens(server):
    text = {"type": "string", "maxLength": 30}
    schema = {"properties": {"first_name": text, "home_city": text}, "type": "object"}
    schema["required"] = list(schema["properties"])
    prompt = f"{uuid.uuid4()} {'la ' * 130}\nMaria lives in Buenos Aires. As JSON:"
    sampling = {"guided_json": json.dumps(schema), "temperature": 0}
    with rises(server) as risen:
        first, second = (server.generate(prompt, sampling, **COUNTS) for _ in range(2))
    assert risen["drafts_accepted_total"] and risen["tokens_jumped_total"]
    assert {name: risen[name] for name in PER_CHOICE} == dict.fromkeys(PER_CHOICE, 2)
    written = first["num_output_tokens"] + second["num_output_tokens"]
    assert risen["generation_tokens_total"] == risen["request_generation_tokens_sum"] == written
    read_in = first["num_input_tokens"]
    assert risen["prompt_tokens_total"] == risen["prefix_cache_queries_total"] == 2 * read_in
    assert 0 < risen["prefix_cache_hits_total"] < read_in
    assert 0 < risen["inter_token_latency_seconds_count"] < written - 2
    assert 0 < risen["inter_token_latency_seconds_sum"] < risen["e2e_request_latency_seconds_sum"]
    gaps = "vllm:inter_token_latency_seconds"
    assert server.metric(f"{gaps}_bucket", le="+Inf") == server.metric(f"{gaps}_count")


def test_an_answer_that_the_engine_takes_up_again_is_one_request(server):
    schema = {"type": "array", "items": {"type": "integer"}, "minItems": 1, "maxItems": 2}
    # The model wants a letter after its first digit, which makes the engine go back.
    sampling = {"guided_json": schema, "logit_bias": {104: 100}, "temperature": 0}
    with rises(server) as risen:
        answer = server.generate("Numbers:", sampling, **COUNTS)
    assert risen["generation_tokens_total"] > answer["num_output_tokens"]  # Some were taken back.
    assert risen["request_generation_tokens_sum"] == answer["num_output_tokens"]
    assert risen["prompt_tokens_total"] == answer["num_input_tokens"]
    assert {name: risen[name] for name in PER_CHOICE} == dict.fromkeys(PER_CHOICE, 1)


def test_finish_reasons(server):
    with rises(server) as risen:
        server.text("Hi", max_tokens=2, ignore_eos=True, n=2)
        # We find this stop string ourselves, so to vLLM it is an abort.
        server.text("Hi", guided_regex="a+(,[a-z]{9})?", stop=[","], logit_bias={28: 100})
        with pytest.raises(Refused):
            server.text("Hi", guided_regex="(")
        with server.stream() as stream:
            stream.send("Count:", {"max_tokens": 2000, "ignore_eos": True})
            wait_for(lambda: server.metric("vllm:num_requests_running") == 1)
            assert wait_for(lambda: server.metric("vllm:kv_cache_usage_perc")) < 1
        wait_for(lambda: not server.metric("vllm:num_requests_running"))
    assert [risen[reason] for reason in REASONS] == [1, 2, 1, 0]


def test_start_up_ends_with_a_summary(server):
    summary = server.log.read_text().partition("Stencil is ready.")[2].partition("Try:")[0]
    for fact in (*map(server.address, server.ports), MODEL, "2,048", "hermes", "jump-forward"):
        assert fact in summary
