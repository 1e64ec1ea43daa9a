import json
import math
import urllib.request

import openai
import pytest
import tritonclient.grpc as grpc

from support.models import lora_adapter
from support.schemas import TICKET, TICKET_PROMPT
from support.server import SETTINGS, Refused, tensors

NOT_DECOUPLED = "model_transaction_policy { decoupled: false }\n"
STRINGS = "data_type: TYPE_STRING dims: [{}]"
CALLER = f"""
max_batch_size: 0
input [{{ name: "text_input" {STRINGS.format(1)} }},
       {{ name: "sampling_parameters" {STRINGS.format(1)} }}]
output [{{ name: "text_output" {STRINGS.format(-1)} }}]
"""
ENSEMBLE = """platform: "ensemble"
ensemble_scheduling { step [{
  model_name: "unary" model_version: -1
  input_map [{ key: "text_input" value: "text_input" },
             { key: "sampling_parameters" value: "sampling_parameters" }]
  output_map { key: "text_output" value: "text_output" }
}]}
"""
BLS = """
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        calls = [pb.InferenceRequest(model_name="unary", inputs=r.inputs(),
                                     requested_output_names=["text_output"]) for r in requests]
        return [pb.InferenceResponse(call.exec().output_tensors()) for call in calls]
"""


@pytest.fixture(scope="module")
def server(deploy, tmp_path_factory):
    adapters = {"noisy": lora_adapter(tmp_path_factory.mktemp("lora") / "noisy")}
    settings = SETTINGS | {"enable_lora": "true", "max_lora_rank": 8, "dtype": "bfloat16"}
    files = {"multi_lora.json": "\ufeff" + json.dumps(adapters) + "\r\n"}
    with deploy("unary", settings, NOT_DECOUPLED, files) as running:
        yield running


def test_adapters(server):
    sampling = {"temperature": 0, "max_tokens": 8}
    adapted = server.text("The sea is", lora_name="noisy", **sampling)
    assert adapted != server.text("The sea is", **sampling)
    assert json.loads(server.text(TICKET_PROMPT, lora_name="noisy", guided_json=TICKET))
    with pytest.raises(Refused, match=r"^INVALID_ARG: lora_name: .*noisy"):
        server.text("Hi", lora_name="quiet")
    client = server.openai(api_key="sesame")
    names = [model.id for model in client.models.list()]
    assert names == [SETTINGS["model"], "unary", "unary:noisy", "noisy"]
    for name in names[2:]:
        answer = client.completions.create(model=name, prompt="The sea is", **sampling)
        assert answer.choices[0].text == adapted


def test_the_gateway_wants_its_key_except_for_health(server):
    with pytest.raises(openai.AuthenticationError):
        server.openai(api_key="open").models.list()
    assert urllib.request.urlopen(f"http://{server.address('gateway')}/health").status == 200


def test_unary_calls(server):
    inputs = {"text_input": "Hi", "sampling_parameters": '{"guided_choice": ["ok"]}'}
    with grpc.InferenceServerClient(server.address("grpc")) as client:
        assert client.infer("unary", list(tensors(inputs))).as_numpy("text_output")[0] == b"ok"
    listed = [
        {"name": k, "shape": [1], "datatype": "BYTES", "data": [v]} for k, v in inputs.items()
    ]
    (output,) = json.loads(server.post("models/unary/infer", {"inputs": listed}))["outputs"]
    assert output["data"] == ["ok"]
    with pytest.raises(Refused, match="not decoupled"):
        server.generate("Hi", stream=True)


@pytest.mark.parametrize(("name", "config"), [("ensemble", ENSEMBLE), ("bls", 'backend: "python"')])
def test_calls_from_other_models(server, repository, name, config):
    (repository / name / "1").mkdir(parents=True)
    (repository / name / "config.pbtxt").write_text(config + CALLER)
    (repository / name / "1" / "model.py").write_text(BLS)
    with server.loaded(name) as caller:
        assert caller.generate("Hi", {"guided_choice": ["ok"]})["text_output"] == "ok"


def test_a_second_model_embeds(server, deploy):
    settings = {"model": "sentence-transformers/all-MiniLM-L6-v2", "runner": "pooling"}
    with deploy("embedder", settings) as embedder:
        texts = ["A small cat", "A little kitten", "Tax law"]
        answer = server.openai(api_key="sesame").embeddings.create(model="embedder", input=texts)
        cat, kitten, tax = (entry.embedding for entry in answer.data)
        assert math.dist(cat, kitten) < math.dist(cat, tax)
        assert (len(cat), answer.usage.prompt_tokens) == (384, 14)
        cut = server.openai(api_key="sesame").embeddings.create(
            model=settings["model"],
            input="A small cat " * 500,
            extra_body={"truncate_prompt_tokens": 5},
        )
        assert math.dist(cut.data[0].embedding, cat) < 0.02
        request = json.dumps({"input": texts[0], "pooling_params": {}})
        direct = json.loads(embedder.generate("", embedding_request=request)["text_output"])
        assert math.dist(direct, cat) < 0.02
        with pytest.raises(Refused, match="only embeds"):
            embedder.generate("Hi")
        with pytest.raises(Refused, match="does not embed"):
            server.generate("", embedding_request=request)
        assert server.text("Hi", guided_choice=["ok"]) == "ok"


def test_a_mistake_in_model_json_fails_the_load(deploy):
    mistaken = deploy("mistaken", SETTINGS | {"max_model_length": 5})
    with pytest.raises(Refused, match=r"model\.json: .*'max_model_len'"), mistaken:
        pass
