"""A real `stencil serve`, and clients for it."""

import json
import os
import queue
import re
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import openai
import tritonclient.grpc as triton

from triton_stencil.launch import processes

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ON_GPU = os.environ.get("STENCIL_DEVICE") == "gpu"  # ./run sets it.
# float32, so that greedy text does not depend on how tokens fall into steps.
SETTINGS = {"model": MODEL, "dtype": "float32", "max_model_len": 2048}
# By default an engine takes nearly all of a GPU, and some tests load two models at once.
GPU_SHARE = {"gpu_memory_utilization": 0.3} if ON_GPU else {}
if ON_GPU:  # FlashAttention and FlashInfer refuse float32. The differential test runs on them.
    SETTINGS |= GPU_SHARE | {"attention_backend": "TRITON_ATTN"}
PATIENCE = 180


class Refused(Exception):
    pass


def wait_for(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.1)
    return outcome


def tensors(inputs):
    for name, value in inputs.items():
        values = value if isinstance(value, list) else [value]
        is_flag = isinstance(values[0], bool)
        tensor = triton.InferInput(name, [len(values)], "BOOL" if is_flag else "BYTES")
        yield tensor.set_data_from_numpy(np.array(values, bool if is_flag else object))


def inputs_of(prompt, sampling, inputs):
    given = {"text_input": prompt} if prompt is not None else {}
    if sampling is not None:
        given["sampling_parameters"] = (
            sampling if isinstance(sampling, str) else json.dumps(sampling)
        )
    return given | inputs


class Stream:
    """One gRPC stream, which may carry many requests."""

    def __init__(self, address, model):
        self.model = model
        self.client = triton.InferenceServerClient(address)
        self.events = queue.Queue()
        self.unfinished = 0
        self.client.start_stream(lambda result, error: self.events.put((result, error)))

    def send(self, prompt, sampling=None, parameters=None, **inputs):
        given = list(tensors(inputs_of(prompt, sampling, inputs)))
        self.unfinished += 1
        self.client.async_stream_infer(
            self.model, given, parameters=parameters, enable_empty_final_response=True
        )

    def receive(self):
        """Return one response's outputs, and whether it is its request's last."""
        result, error = self.events.get(timeout=PATIENCE)
        final = bool(error) or result.get_response().parameters["triton_final_response"].bool_param
        self.unfinished -= final
        if error:
            raise Refused(error.message())
        response = result.get_response()
        outputs = {
            output.name: [
                v.decode() if isinstance(v, bytes) else v
                for v in result.as_numpy(output.name).tolist()
            ]
            for output in response.outputs
        }
        return outputs, final

    def close(self):
        self.client.stop_stream(cancel_requests=self.unfinished > 0)
        self.client.close()


@dataclass
class Server:
    process: object
    log: object
    ports: dict = field(default_factory=dict)
    model: str = "vllm_model"

    def address(self, service):
        return f"127.0.0.1:{self.ports[service]}"

    def post(self, path, body=None):
        url = f"http://{self.address('http')}/v2/{path}"
        request = urllib.request.Request(url, json.dumps(body or {}).encode())
        try:
            with urllib.request.urlopen(request, timeout=PATIENCE) as response:
                return response.read().decode()
        except urllib.error.HTTPError as error:
            raise Refused(json.load(error)["error"]) from None

    def generate(self, prompt, sampling=None, **inputs):
        body = inputs_of(prompt, sampling, inputs)
        return json.loads(self.post(f"models/{self.model}/generate", body))

    def text(self, prompt, **sampling):
        return self.generate(prompt, sampling, exclude_input_in_output=True)["text_output"]

    @contextmanager
    def stream(self):
        stream = Stream(self.address("grpc"), self.model)
        try:
            yield stream
        finally:
            stream.close()

    def responses(self, prompt, sampling=None, **inputs):
        """Every response to one gRPC request."""
        with self.stream() as stream:
            stream.send(prompt, sampling, **inputs)
            responses, final = [], False
            while not final:
                outputs, final = stream.receive()
                responses.append(outputs)
            return responses

    def openai(self, **options):
        url = f"http://{self.address('gateway')}/v1"
        return openai.OpenAI(**{"base_url": url, "api_key": "none", "max_retries": 0, **options})

    def chat(self, text, **sampling):
        """One unstreamed answer, with its calls decoded."""
        messages = json.dumps([{"role": "user", "content": text}])
        answer = self.generate(None, sampling, messages=messages, return_finish_reason=True)
        return answer | {"tool_calls": json.loads(answer.get("tool_calls", "[]"))}

    @contextmanager
    def loaded(self, name):
        """Under explicit model control: this server, speaking to that model for a while."""
        self.post(f"repository/models/{name}/load")
        try:
            yield replace(self, model=name)
        finally:
            self.post(f"repository/models/{name}/unload")
            wait_for(lambda: self.state_of(name) == "UNAVAILABLE", 60)

    def state_of(self, name):
        index = json.loads(self.post("repository/index"))
        return next(entry.get("state") for entry in index if entry["name"] == name)

    def metric(self, name, **labels):
        page = processes.fetch(f"http://{self.address('metrics')}/metrics").decode()
        rows = re.findall(rf"^{name}{{(.*)}} (\S+)$", page, re.MULTILINE)
        wanted = [f'{key}="{value}"' for key, value in {"model": self.model, **labels}.items()]
        return sum(float(value) for found, value in rows if all(w in found for w in wanted))

    def settled(self, name):
        """A counter, once it has stopped moving."""

        def still():
            before = self.metric(name)
            time.sleep(1.2)
            return self.metric(name) == before

        wait_for(still)
        return self.metric(name)


@contextmanager
def serving(folder, *flags, command=(sys.executable, "-m", "triton_stencil"), **options):
    ports = dict(zip(("http", "grpc", "metrics", "gateway"), processes.free_ports(4), strict=True))
    flags += tuple(f"--{name}-port={port}" for name, port in ports.items())
    log = folder / "server.log"
    with (
        log.open("wb") as output,
        processes.running(
            [*command, "serve", *map(str, flags)], stdout=output, stderr=output, **options
        ) as process,
    ):
        wait_for(lambda: "Stencil is ready" in log.read_text() or process.poll() is not None, 600)
        assert process.poll() is None, log.read_text()
        yield Server(process, log, ports)
