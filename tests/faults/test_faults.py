"""Each test has a server of its own to break."""

import json
import os
import re
import signal
import socket
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import jsonschema
import psutil
import pytest

from support.models import tiny_llama
from support.schemas import TICKET
from support.server import Refused, inputs_of, serving, wait_for
from triton_stencil.launch.triton import write_model

ENDLESS = {"max_tokens": 4000, "ignore_eos": True, "n": 24}
SAMPLER_FEATURES = [
    {"logprobs": 2, "temperature": 0},
    {"logprobs": 2, "guided_json": TICKET},
    {"grammar": 'root ::= [a-z]+ "."'},
    {"top_k": 5, "top_p": 0.9, "min_p": 0.1},
    {"seed": 1, "repetition_penalty": 1.2, "presence_penalty": 1, "frequency_penalty": 1},
    {"min_tokens": 2, "bad_words": ["no"], "logit_bias": {7: 1}, "allowed_token_ids": [7, 8]},
]


@contextmanager
def tiny_server(folder, settings, **options):
    models = write_model(folder / "models", tiny_llama(folder / "model") | settings)
    with serving(folder, "--model-repository", models, **options) as server:
        yield server


def descendants(server):
    return psutil.Process(server.process.pid).children(recursive=True)


def named(server, name):
    (process,) = [p for p in descendants(server) if p.name().startswith(name)]
    return process


def kill(server, name):
    named(server, name).kill()


def alive(processes):
    return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


def health(server):
    try:
        return urllib.request.urlopen(f"http://{server.address('gateway')}/health").status
    except urllib.error.HTTPError as error:
        return error.code


def start_endless(server, stream):
    stream.send("Hi", ENDLESS)
    wait_for(lambda: server.metric("stencil:requests_running"))


def without_compilers(folder):
    """An environment with every program but the compilers, and nothing compiled earlier."""
    programs = folder / "bin"
    programs.mkdir()
    for program in {
        p.name: p for place in ("/bin", "/usr/bin") for p in Path(place).iterdir()
    }.values():
        if not re.search(r"cc\b|\+\+|clang", program.name):
            (programs / program.name).symlink_to(program)
    inherited = {name: value for name, value in os.environ.items() if name not in ("CC", "CXX")}
    return inherited | {"PATH": str(programs), "TORCHINDUCTOR_CACHE_DIR": str(folder / "compiled")}


def test_a_killed_engine_restarts_until_starts_fail(tmp_path):
    with tiny_server(tmp_path, {"stencil": {"max_restarts": 1}}) as server:
        assert health(server) == 200
        with server.stream() as stream:
            start_endless(server, stream)
            kill(server, "VLLM::EngineCor")
            with pytest.raises(Refused, match=r"^UNAVAILABLE: "):
                stream.receive()
        assert health(server) == 503
        with pytest.raises(Refused, match=r"^UNAVAILABLE: .*restarting"):
            server.text("Hi")
        wait_for(lambda: health(server) == 200)
        assert server.text("Hi", guided_choice=["ok"]) == "ok"
        assert server.settled("stencil:engine_restarts_total") == 1

        (tmp_path / "model" / "config.json").unlink()
        kill(server, "VLLM::Worker")
        wait_for(lambda: "too often" in server.log.read_text())
        assert server.settled("stencil:engine_restarts_total") == 2  # The first did not count.
        with pytest.raises(Refused, match=r"^UNAVAILABLE: .*too often"):
            server.text("Hi")
        everything = descendants(server)
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(60) == 0
        assert not alive(everything)


def test_no_request_needs_a_compiler_and_a_killed_stub_leaves_no_orphan(tmp_path):
    with tiny_server(tmp_path, {}, env=without_compilers(tmp_path)) as server:
        for sampling in SAMPLER_FEATURES:
            answer = server.generate("Hi", {"max_tokens": 3} | sampling, return_finish_reason=True)
            assert answer["finish_reason"] in ("stop", "length")
        assert server.generate("Hi", return_cumulative_logprob=True)["cumulative_logprob"] < 0

        everything = descendants(server)
        engine = [process for process in everything if process.name().startswith("VLLM::")]
        server.process.send_signal(signal.SIGSTOP)  # So that the engine has to end by itself.
        try:
            kill(server, "triton_python_b")
            wait_for(lambda: not alive(engine), 20)
        finally:
            server.process.send_signal(signal.SIGCONT)
        assert server.process.wait(60) == 1
        assert engine
        assert not alive(everything)


def test_sigterm_to_triton_under_load_drains_then_exits_clean(tmp_path):
    with tiny_server(tmp_path, {"stencil": {"drain_seconds": 6}}) as server:
        everything = descendants(server)
        with server.stream() as endless, server.stream() as brief:
            start_endless(server, endless)
            brief.send("Hi", {"max_tokens": 60, "ignore_eos": True}, stream=True)
            brief.receive()
            named(server, "tritonserver").terminate()
            while not brief.receive()[1]:
                pass
            with pytest.raises(Refused, match=r"^UNAVAILABLE: .*shutting down"):
                endless.receive()
        server.process.wait(60)
        assert not alive(everything)
        assert "tritonserver exited with status 0" in server.log.read_text()


def test_sigterm_ends_an_http_stream_that_triton_would_wait_for(tmp_path):
    with tiny_server(tmp_path, {"stencil": {"drain_seconds": 3}}) as server:
        everything = descendants(server)
        body = json.dumps(inputs_of("Hi", ENDLESS, {"stream": True}))
        url = f"http://{server.address('http')}/v2/models/vllm_model/generate_stream"
        with ThreadPoolExecutor() as threads:
            answer = threads.submit(lambda: urllib.request.urlopen(url, body.encode()).read())
            wait_for(lambda: server.metric("stencil:requests_running"))
            server.process.terminate()
            wait_for(lambda: health(server) == 503)
            assert b"UNAVAILABLE: the server is shutting down" in answer.result()
        assert server.process.wait(60) == 0
        assert not alive(everything)
        assert "successfully unloaded" in server.log.read_text()


@pytest.mark.long
def test_tensor_parallelism_of_two(tmp_path):
    environment = os.environ | {"VLLM_CPU_OMP_THREADS_BIND": "0|1"}
    with tiny_server(tmp_path, {"tensor_parallel_size": 2}, env=environment) as server:
        jsonschema.validate(json.loads(server.text("Hi", guided_json=TICKET, seed=1)), TICKET)
        assert server.settled("stencil:tokens_jumped_total") > 10


@pytest.mark.long
def test_pipeline_parallelism_of_two(tmp_path):
    environment = os.environ | {"VLLM_CPU_OMP_THREADS_BIND": "0|1"}
    with tiny_server(tmp_path, {"pipeline_parallel_size": 2}, env=environment) as server:
        jsonschema.validate(json.loads(server.text("Hi", guided_json=TICKET, seed=1)), TICKET)
        assert server.settled("stencil:tokens_jumped_total") > 10
        assert "Off: drafts, because pipeline" in server.log.read_text()


@pytest.mark.long
def test_a_gateway_client_that_stops_reading_loses_only_its_own_answer(tmp_path):
    with tiny_server(tmp_path, {}) as server, socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stalled.connect(("127.0.0.1", server.ports["gateway"]))
        body = {"model": "vllm_model", "prompt": "Hi", "stream": True, "logprobs": 20}
        data = json.dumps(body | ENDLESS | {"n": 64})
        head = f"POST /v1/completions HTTP/1.1\r\nHost: a\r\nContent-Length: {len(data)}\r\n\r\n"
        stalled.sendall((head + data).encode())
        client = server.openai()

        def others_are_served_until_it_is_cancelled():
            messages = [{"role": "user", "content": "Hi"}]
            answer = client.chat.completions.create(
                model="vllm_model", messages=messages, extra_body={"guided_choice": ["ok"]}
            )
            assert answer.choices[0].message.content == "ok"
            return server.metric("stencil:requests_total", outcome="CANCELLED")

        assert wait_for(others_are_served_until_it_is_cancelled) == 1
