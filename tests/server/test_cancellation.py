import http.client
import json

import pytest

from support.server import Refused, wait_for

ENDLESS = {"max_tokens": 2000, "ignore_eos": True}


def cancelled(server):
    return server.metric("stencil:requests_total", outcome="CANCELLED")


def assert_aborted(server, count, cancelled_before, steps_before):
    wait_for(lambda: cancelled(server) == cancelled_before + count)
    assert server.settled("stencil:model_steps_total") - steps_before < 500


@pytest.mark.parametrize("streamed", [True, False])
def test_dropping_a_grpc_stream_aborts_running_and_queued_requests(server, streamed):
    before = cancelled(server), server.settled("stencil:model_steps_total")
    with server.stream() as stream:
        for _ in range(40):  # More than the engine runs at once.
            stream.send("Count:", ENDLESS, stream=streamed)
        wait_for(lambda: server.metric("stencil:model_steps_total") > before[1] + 3)
    assert_aborted(server, 40, *before)


def test_hanging_up_on_generate_stream_aborts(server):
    before = cancelled(server), server.settled("stencil:model_steps_total")
    connection = http.client.HTTPConnection(server.address("http"))
    body = {"text_input": "Count:", "stream": True, "parameters": ENDLESS}
    connection.request("POST", "/v2/models/vllm_model/generate_stream", json.dumps(body))
    response = connection.getresponse()
    assert response.readline().startswith(b"data:")
    response.close()
    connection.close()
    assert_aborted(server, 1, *before)


def test_hanging_up_on_a_withheld_answer_aborts(server):
    before = cancelled(server), server.settled("stencil:model_steps_total")
    # Only the final check enforces a back-reference, so no text leaves before the end.
    schema = {"type": "string", "minLength": 10_000, "pattern": r"(.)\1"}
    body = {"text_input": "Count:", "stream": True, "return_num_input_tokens": True}
    body["parameters"] = {"guided_json": json.dumps(schema), "temperature": 0}
    connection = http.client.HTTPConnection(server.address("http"))
    connection.request("POST", "/v2/models/vllm_model/generate_stream", json.dumps(body))
    response = connection.getresponse()
    first = json.loads(response.readline().removeprefix(b"data:"))
    assert (first["text_output"], first["num_input_tokens"]) == ("", 2)
    response.close()
    connection.close()
    assert_aborted(server, 1, *before)


def test_a_full_server_says_so_and_recovers(server):
    before = cancelled(server), server.settled("stencil:model_steps_total")
    with server.stream() as stream:
        for _ in range(3):
            stream.send("Count:", {**ENDLESS, "n": 100})
        with pytest.raises(Refused, match=r"^UNAVAILABLE: "):
            stream.receive()
    assert_aborted(server, 2, *before)
    assert server.text("Hi", guided_choice=["ok"]) == "ok"
