import socket
import subprocess
import sys

import openai
import pytest

from triton_stencil.launch.install import ENTRY_POINT
from triton_stencil.launch.processes import free_ports, running


def stencil(*arguments):
    command = [sys.executable, "-m", "triton_stencil", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def serve(*arguments):
    ports = zip(("http", "grpc", "metrics", "gateway"), free_ports(4), strict=True)
    return stencil("serve", *(f"--{name}-port={port}" for name, port in ports), *arguments)


def test_install_keeps_the_backend_that_it_replaces(tmp_path):
    (tmp_path / "vllm").mkdir()
    (tmp_path / "vllm" / "model.py").write_text("theirs")
    for directory in (tmp_path, tmp_path / "vllm"):
        assert stencil("install", directory).returncode == 0
    assert (tmp_path / "vllm" / "model.py").read_text() == ENTRY_POINT
    assert (tmp_path / "vllm" / "model.py.before-stencil").read_text() == "theirs"


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        outcome = serve("--grpc-port", taken.getsockname()[1])
    assert (outcome.returncode, "--grpc-port" in outcome.stderr) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model-repository", "nowhere"], "there is no folder nowhere"),
        (["--gateway-host", "0.0.0.0"], "needs an API key"),
        (["--max-model-len=99"], "--max-model-len is not a flag of stencil serve"),
    ],
)
def test_serve_explains_why_it_cannot_start(arguments, message):
    outcome = serve(*arguments)
    assert outcome.returncode == 1
    assert message in outcome.stderr
    assert "Traceback" not in outcome.stderr


def test_the_gateway_alone_says_when_triton_is_away():
    port, nobody = free_ports(2)
    command = [sys.executable, "-m", "triton_stencil", "gateway", f"--triton=127.0.0.1:{nobody}"]
    with running([*command, f"--port={port}"], stdout=subprocess.PIPE) as gateway:
        assert b"listening" in gateway.stdout.readline()
        client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="-", max_retries=0)
        with pytest.raises(openai.InternalServerError, match="UNAVAILABLE") as error:
            client.completions.create(model="any", prompt="Hi", stream=True)
        assert error.value.status_code == 503


@pytest.mark.parametrize(("flags", "status"), [([], 400), (["--allow-embedding-token-ids"], 503)])
def test_the_gateway_passes_token_ids_on_only_when_told_to(flags, status):
    port, nobody = free_ports(2)
    command = [sys.executable, "-m", "triton_stencil", "gateway", f"--triton=127.0.0.1:{nobody}"]
    with running([*command, f"--port={port}", *flags], stdout=subprocess.PIPE) as gateway:
        assert b"listening" in gateway.stdout.readline()
        client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="-", max_retries=0)
        with pytest.raises(openai.APIStatusError) as error:
            client.embeddings.create(model="any", input=[[9906, 1917]])
        assert error.value.status_code == status
