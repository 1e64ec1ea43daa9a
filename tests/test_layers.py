"""Each folder belongs to one kind of process, and imports only what that process may load."""

import ast
import graphlib
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

import triton_stencil

SOURCE = Path(triton_stencil.__file__).parent
COMPILER = ("triton_stencil.constraints", "jsonschema_rs")


def imports():
    """For each top-level package or module of ours, the modules that its files import."""
    found = defaultdict(set)
    for path in SOURCE.rglob("*.py"):
        package = path.relative_to(SOURCE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                found[package] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                found[package] |= {f"{node.module}.{alias.name}" for alias in node.names}
    return found


def test_no_packages_import_each_other():
    ours = {
        package: {name.split(".")[1] for name in names if name.startswith("triton_stencil.")}
        - {package}
        for package, names in imports().items()
    }
    assert len(list(graphlib.TopologicalSorter(ours).static_order())) > 10


@pytest.mark.parametrize(
    ("prefix", "packages"),
    [
        ("vllm.", {"plugin", "compat", "engine", "structured"}),
        (("vllm.v1.core", "vllm.v1.worker", "vllm.v1.request", "vllm.v1.engine.core"), {"plugin"}),
        ("vllm.v1", {"plugin", "compat"}),
        ("triton_stencil.plugin", {"plugin"}),
        ("triton_python_backend_utils", {"backend", "model"}),
    ],
)
def test_who_may_import(prefix, packages):
    users = {p for p, names in imports().items() if any(name.startswith(prefix) for name in names)}
    assert users == packages


def test_vllms_private_names_stay_in_the_plugin_and_compat():
    for path in SOURCE.glob("engine/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute) and node.attr[0] == "_" and node.attr[1] != "_":
                is_public = node.attr == "_replace"  # Of a named tuple.
                assert is_public or ast.unparse(node.value) == "self", (path.name, node.attr)


def test_the_engine_process_loads_no_compiler():
    code = "import sys; from triton_stencil.plugin import scheduler, worker; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "triton_stencil.matching.matcher" in loaded
    assert [name for name in loaded if name.startswith(COMPILER)] == []
