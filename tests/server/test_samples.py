import json
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "samples"


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def streamed_text(events):
    lines = [line.removeprefix("data:") for line in events.splitlines() if line]
    return "".join(json.loads(line)["text_output"] for line in lines)


def test_grpc_client(server):
    answer = output_of(sys.executable, SAMPLES / "grpc_stream.py", server.address("grpc"))
    assert list(json.loads(answer)) == ["name", "age"]


def test_generate(server):
    answer = json.loads(output_of(SAMPLES / "generate.sh", server.address("http")))
    assert answer["text_output"] in ("positive", "negative")


def test_generate_stream(server):
    events = output_of(SAMPLES / "generate_stream.sh", server.address("http"))
    assert re.fullmatch(r"\d+\.\d+\.\d+\.\d+", streamed_text(events))


def test_perf_analyzer(server):
    served = server.settled("stencil:requests_total")
    refused = server.metric("stencil:requests_total", outcome="INVALID_ARG")
    assert "Throughput" in output_of(SAMPLES / "perf_analyzer.sh", server.address("grpc"))
    assert server.settled("stencil:requests_total") == served + 20
    assert server.metric("stencil:requests_total", outcome="INVALID_ARG") == refused


def pasted(text, default, address):
    command = re.search(r"(?ms)^curl .*?}'$", text)[0]
    return output_of("sh", "-c", command.replace(default, address))


def test_the_greetings_request(server):
    events = pasted(server.log.read_text(), "127.0.0.1:8000", server.address("http"))
    assert list(json.loads(streamed_text(events))) == ["city", "coastal"]


def test_the_readmes_request(server):
    reply = pasted((ROOT / "README.md").read_text(), "127.0.0.1:9000", server.address("gateway"))
    answer = json.loads(json.loads(reply)["choices"][0]["message"]["content"])
    assert list(answer) == ["city", "country"]


def test_budgets_and_confidence(server):
    sample = SAMPLES / "budgets_and_confidence.py"
    story, finish, order, *fields = output_of(
        sys.executable, sample, server.address("gateway")
    ).splitlines()
    assert list(json.loads(story.removeprefix("answer:"))) == ["story", "happy_ending"]
    assert finish == "finish: stop None" or finish.startswith("finish: length {'cut': ['/story']")
    assert [line.split(":")[0] for line in fields] == list(
        json.loads(order.removeprefix("answer:"))
    )


def test_tool_call(server):
    answer = json.loads(output_of(SAMPLES / "tool_call.sh", server.address("http")))
    (call,) = json.loads(answer["tool_calls"])
    assert json.loads(call["function"]["arguments"]) in ({"on": True}, {"on": False})


def test_openai_client(server):
    printed = output_of(sys.executable, SAMPLES / "openai_client.py", server.address("gateway"))
    weather = r"city='\w+' warm=\w+"
    expected = f"chat: {weather}\nresponses: {weather}\ntool call: {weather}\n"
    assert re.fullmatch(expected + r"grammar: It is \w+\.\ncompletion: \d\d\n", printed)
