"""CPU time per token and memory, beside vLLM's server, on a model so small that little else counts.

Run as: ./run python ci/overhead.py
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from live import models

LENGTHS = (50, 500)
MOST_EXTRA_MB = 500
# The worker runs inside the engine's process, as on one GPU. Apart, each spins while it waits.
NO_SPINNING = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "OMP_NUM_THREADS": "1"}


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model = models.tiny_llama(folder / "model")["model"]
        workloads = [
            {"id": f"{kind}-{n}", "prompt": "Go.", "max_tokens": n, **more}
            for n in LENGTHS
            for kind, more in (
                ("plain", {"ignore_eos": True}),
                ("string", {"structured_outputs": {"json": {"type": "string", "minLength": 9999}}}),
            )
        ]
        (folder / "workloads").write_text("\n".join(map(json.dumps, workloads)))
        flags = "--at-once 128 --interfaces grpc --peers vllm-guidance --repeats 80 --full"
        command = ["stencil", "bench", folder / "workloads", "--model", model, *flags.split()]
        command += ["--engine", '{"load_format": "dummy"}', "--json", folder / "figures"]
        subprocess.run(command, check=True, env=os.environ | NO_SPINNING)
        figures = json.loads((folder / "figures").read_text())
    results = [result for result in figures["results"] if not result["first_seen"]]
    by_case = {(r["server"], r["workload"]): r for r in results}
    for r in results:
        total, front = (r[name] * 1e6 for name in ("cpu_per_token", "front_cpu_per_token"))
        print(
            f"{r['server']} {r['workload']}: {total:.0f} us a token, {front:.0f} outside the engine"
        )
    extra = figures["memory_mb"]["stencil"] - figures["memory_mb"]["vllm-guidance"]
    print(f"Memory beyond vLLM's server: {extra} MB")
    dearer = any(
        by_case["stencil", w["id"]][cost] > by_case["vllm-guidance", w["id"]][cost]
        for w in workloads
        for cost in ("cpu_per_token", "front_cpu_per_token")
    )
    # Outside the engine only, since the model's attention costs more as the text grows.
    grows = any(
        by_case["stencil", f"{kind}-{LENGTHS[1]}"]["front_cpu_per_token"]
        > by_case["stencil", f"{kind}-{LENGTHS[0]}"]["front_cpu_per_token"]
        for kind in ("plain", "string")
    )
    return int(dearer or grows or extra > MOST_EXTRA_MB)


if __name__ == "__main__":
    sys.exit(main())
