"""A release that lacks a hook in vLLM's front end fails the load, or loses only that speed-up."""

from types import SimpleNamespace

import pytest
from vllm.renderers.base import BaseRenderer
from vllm.sampling_params import SamplingParams

from triton_stencil import compat
from triton_stencil.compat import hooks
from triton_stencil.errors import SetupError

# Each feature's last group is that of the pinned release.
HOOKS = [(path, feature.required) for feature in hooks.FEATURES for path in feature.hooks[-1]]


def copy_of(real):
    return SimpleNamespace(**{name: getattr(real, name) for name in dir(real) if name[:2] != "__"})


@pytest.fixture
def llm(monkeypatch):
    """The installed release's attributes, on objects that they can be deleted from."""
    monkeypatch.setattr(hooks, "SamplingParams", copy_of(SamplingParams))
    return SimpleNamespace(
        renderer=copy_of(BaseRenderer),
        input_processor=SimpleNamespace(structured_outputs_config="vLLM's"),
        model_config=SimpleNamespace(max_model_len=8),
    )


def load(llm):
    log = []
    compat.frontend.skip_constraint_validation(llm)
    compat.tokenizers.render_large_prompts_aside(llm)
    hooks.check(llm, log.append)
    return log


def test_the_installed_release_has_them_all(llm):
    assert load(llm) == []
    assert llm.input_processor.structured_outputs_config is None
    assert llm.renderer.render_messages_async is not BaseRenderer.render_messages_async


@pytest.mark.parametrize(("path", "required"), HOOKS)
def test_each_missing_hook_is_named_and_never_created(llm, path, required):
    root, name = path.split(".")
    owner = hooks.SamplingParams if root == "SamplingParams" else getattr(llm, root)
    delattr(owner, name)
    if required:
        with pytest.raises(SetupError, match=path):
            load(llm)
    else:
        (line,) = load(llm)
        assert " is off: " in line and path in line
    assert not hasattr(owner, name)
