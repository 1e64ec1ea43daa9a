"""A release that lacks a hook in vLLM's front end fails the load, or loses only that speed-up."""

from types import SimpleNamespace

import pytest
from vllm.renderers.base import BaseRenderer
from vllm.sampling_params import SamplingParams
from vllm.v1.engine.core_client import AsyncMPClient

from triton_stencil.compat import frontend, hooks
from triton_stencil.engine.features import take_over_front_end
from triton_stencil.errors import SetupError
from triton_stencil.protocol import Feature

OWNERS = ("EngineCoreClient", "InputProcessor", "Renderer", "SamplingParams")
HOOKS = [
    (row.feature, row.owner, name)
    for row in hooks.TABLE
    if row.owner in OWNERS and row.is_expected
    for name in row.names.split()
]


def copy_of(real):
    return SimpleNamespace(**{name: getattr(real, name) for name in dir(real) if name[:2] != "__"})


@pytest.fixture
def llm(monkeypatch):
    """The installed release's attributes, on objects that they can be deleted from."""
    monkeypatch.setattr(frontend, "SamplingParams", copy_of(SamplingParams))
    return SimpleNamespace(
        engine_core=copy_of(AsyncMPClient),
        renderer=copy_of(BaseRenderer),
        input_processor=SimpleNamespace(structured_outputs_config="vLLM's"),
        model_config=SimpleNamespace(max_model_len=8),
    )


def test_the_installed_release_has_them_all(llm):
    assert take_over_front_end(llm) == {}
    assert llm.input_processor.structured_outputs_config is None
    assert llm.renderer.render_messages_async is not BaseRenderer.render_messages_async


@pytest.mark.parametrize(("feature", "owner", "name"), HOOKS)
def test_each_missing_hook_is_named_and_never_created(llm, feature, owner, name):
    holder = frontend.owners(llm)[owner]
    delattr(holder, name)
    if feature == Feature.CONSTRAINTS:
        with pytest.raises(SetupError, match=f"{owner}.{name}"):
            take_over_front_end(llm)
    else:
        assert f"{owner}.{name}" in take_over_front_end(llm)[feature]
    assert not hasattr(holder, name)
