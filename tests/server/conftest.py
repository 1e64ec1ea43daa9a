import pytest

from support.server import SETTINGS, serving
from triton_stencil.launch.triton import write_model

NVIDIA_PARAMETERS = """
parameters: { key: "REPORT_CUSTOM_METRICS" value: { string_value: "true" } }
parameters: { key: "ENABLE_VLLM_HEALTH_CHECK" value: { string_value: "true" } }
"""


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    # Few places, so that a test can fill them and leave requests queued.
    settings = SETTINGS | {"max_num_seqs": 16, "stencil": {"max_requests": 200}}
    models = write_model(folder / "models", settings, config=NVIDIA_PARAMETERS)
    with serving(folder, "--model-repository", models) as running:
        yield running
