"""One Triton under explicit model control, into which each module loads what it needs."""

import os

import pytest

from support.server import GPU_SHARE, serving
from triton_stencil.launch.triton import write_model

# The worker runs inside the engine's process, as on one GPU, which saves each load 15 s.
QUICK_START = os.environ | {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}


@pytest.fixture(scope="package")
def repository(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="package")
def triton(tmp_path_factory, repository):
    flags = ["--model-repository", repository, "--model-control-mode=explicit", "--api-key=sesame"]
    with serving(tmp_path_factory.mktemp("server"), *flags, env=QUICK_START) as running:
        yield running


@pytest.fixture(scope="package")
def deploy(triton, repository):
    def loaded(name, settings, config="", files=None):
        write_model(repository, GPU_SHARE | settings, name, config)
        for file, text in (files or {}).items():
            (repository / name / "1" / file).write_text(text)
        return triton.loaded(name)

    return loaded
