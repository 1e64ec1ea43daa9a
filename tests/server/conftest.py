import pytest

from support.server import SETTINGS, serving
from triton_stencil.cli.triton import write_model


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    # Few places, so that a test can fill them and leave requests queued.
    settings = SETTINGS | {"max_num_seqs": 16, "stencil": {"max_requests": 200}}
    with serving(folder, "--model-repository", write_model(folder / "models", settings)) as running:
        yield running
