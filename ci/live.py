"""What the scripts here share: the tests' own way of starting and calling a real server."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support import models, schemas  # noqa: E402
from support.server import MODEL, Refused, Server, inputs_of, serving, tensors  # noqa: E402
from triton_stencil.launch.triton import write_model  # noqa: E402

__all__ = [
    "MODEL",
    "ROOT",
    "Refused",
    "Server",
    "inputs_of",
    "models",
    "schemas",
    "serving",
    "serving_model",
    "tensors",
]


@contextmanager
def serving_model(settings: dict[str, Any], **options: Any) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as scratch:
        repository = write_model(Path(scratch) / "models", settings)
        with serving(Path(scratch), "--model-repository", repository, **options) as server:
            try:
                yield server
            except Exception:
                print(server.log.read_text()[-6000:], file=sys.stderr)
                raise
