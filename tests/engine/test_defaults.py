import json
from types import SimpleNamespace

import pytest
from vllm.config import ModelConfig

from support.models import tiny_llama
from triton_stencil.engine.defaults import OVERRIDE, Defaults
from triton_stencil.errors import SetupError
from triton_stencil.request.sampling import SamplingFields

SHIPPED = {"do_sample": True, "temperature": 0.6, "top_k": 20, "max_new_tokens": 50}
APPLIED = {"temperature": 0.6, "top_k": 20, "max_tokens": 50}
CHAT, COMPLETION, PLAIN, CONSTRAINED = (True, False), (True, True), (False, True), (False, False)


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("defaults") / "model"
    tiny_llama(folder)
    (folder / "generation_config.json").write_text(json.dumps(SHIPPED))
    return ModelConfig(str(folder))


def read(config, settings):
    config.generation_config = settings.get("generation_config", "auto")
    config.override_generation_config = settings.get(OVERRIDE, {})
    engine = SimpleNamespace(speculative_config=None)
    return Defaults.read(SimpleNamespace(model_config=config, vllm_config=engine), settings, print)


@pytest.mark.parametrize(
    ("settings", "kind", "sent", "expected"),
    [
        ({}, CHAT, {}, APPLIED),
        ({}, CHAT, {"temperature": 0, "top_k": 0}, APPLIED | {"temperature": 0, "top_k": 0}),
        ({}, CHAT, {"max_tokens": 99}, APPLIED | {"max_tokens": 99}),
        ({}, COMPLETION, {}, APPLIED | {"max_tokens": 16}),
        ({}, PLAIN, {}, {}),
        ({}, CONSTRAINED, {}, {}),
        ({"generation_config": "vllm"}, CHAT, {}, {}),
        ({"generation_config": "auto"}, CONSTRAINED, {}, APPLIED),
        ({"generation_config": "vllm", OVERRIDE: {"top_p": 0.5}}, CHAT, {}, {"top_p": 0.5}),
        ({OVERRIDE: {"top_k": 5}}, CHAT, {}, APPLIED | {"top_k": 5}),
        ({OVERRIDE: {"top_k": 5}}, CONSTRAINED, {}, {"top_k": 5}),
        ({OVERRIDE: {"max_new_tokens": 30}}, PLAIN, {"max_tokens": 99}, {"max_tokens": 30}),
        ({OVERRIDE: {"max_new_tokens": 30}}, PLAIN, {}, {"max_tokens": 16}),
        ({OVERRIDE: {"max_new_tokens": 30}}, CONSTRAINED, {}, {"max_tokens": 30}),
    ],
)
def test_what_a_request_gets(config, settings, kind, sent, expected):
    sampling = read(config, settings).apply(SamplingFields.parse(sent, ""), *kind)
    assert sampling.for_vllm() == expected


def test_a_named_folder_holds_for_all_and_bounds_max_tokens(config):
    defaults = read(config, {"generation_config": config.model})
    assert defaults.apply(SamplingFields(max_tokens=99), *PLAIN).for_vllm() == APPLIED


@pytest.mark.parametrize(
    ("override", "message"),
    [({"max_tokens": 5}, "nearest known key is 'max_new_tokens'"), ({"top_p": 7}, "top_p")],
)
def test_an_override_that_cannot_take_effect_fails_the_load(config, override, message):
    with pytest.raises(SetupError, match=f"^model.json: {OVERRIDE}.*{message}"):
        read(config, {OVERRIDE: override})
