"""One run of NVIDIA's perf_analyzer, as a check on our own clock."""

import csv
import json
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from triton_stencil import exact_json
from triton_stencil.bench.workloads import Body, Workload
from triton_stencil.launch.triton import MODEL_NAME, engine_environment

REQUESTS = 10
# Past the rows that were timed, which the prefix cache may still hold.
FIRST_ROW = 100_000


def run_perf_analyzer(
    address: str, workload: Workload, render: Callable[[Body], str], scratch: Path
) -> dict[str, Any] | str:
    """Return its figures, or why there are none."""
    program = shutil.which("perf_analyzer", path=engine_environment()["PATH"])
    if program is None:
        return "not installed"
    inputs = {
        "sampling_parameters": [exact_json.dumps(workload.parameters())],
        "return_finish_reason": [True],
    }
    data, table = scratch / "perf_analyzer.json", scratch / "perf_analyzer.csv"
    prompts = (render(workload.row(FIRST_ROW + number)) for number in range(REQUESTS))
    data.write_text(json.dumps({"data": [inputs | {"text_input": [text]} for text in prompts]}))
    options = f"-m {MODEL_NAME} -u {address} -i grpc --async --streaming --request-count {REQUESTS}"
    command = [program, *options.split(), "--input-data", str(data), "-f", str(table)]
    outcome = subprocess.run(command, capture_output=True, text=True)
    if outcome.returncode or not table.exists():
        return f"failed: {outcome.stderr.strip()[-300:]}"
    row = next(csv.DictReader(table.read_text().splitlines()))
    return {"workload": workload.id, "median_ms": round(int(row["p50 latency"]) / 1000)}
