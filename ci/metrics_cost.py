"""The CPU time that the `vllm:*` metrics cost, on a model so small that little else counts.

Run as: ./run python ci/metrics_cost.py
"""

import os
import statistics
import tempfile
import time
from pathlib import Path

from live import Server, models, serving_model

from triton_stencil.launch.processes import total_by_name

# The worker runs inside the engine's process, as on one GPU. Apart, each spins while it waits.
NO_SPINNING = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "OMP_NUM_THREADS": "1"}
# Requests sent at once, and the tokens of each.
WORKLOADS = ((512, 2), (64, 64))
ROUNDS = 5
PUBLISH_SECONDS = 0.7


def cpu_seconds(server: Server) -> float:
    """Outside the engine, where the model's own time would drown the difference."""
    totals = total_by_name(server.process.pid, lambda process: sum(process.cpu_times()[:2]))
    return sum(total for name, total in totals.items() if not name.startswith("VLLM::"))


def milliseconds_each(server: Server, requests: int, tokens: int) -> float:
    before = cpu_seconds(server)
    with server.stream() as stream:
        for _ in range(requests):
            stream.send("Go.", {"max_tokens": tokens, "ignore_eos": True, "temperature": 0})
        while stream.unfinished:
            stream.receive()
    time.sleep(PUBLISH_SECONDS)
    return (cpu_seconds(server) - before) / requests * 1000


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        model = models.tiny_llama(Path(scratch) / "model")
        for name, settings in (("on", {}), ("off", {"disable_log_stats": True})):
            with serving_model(model | settings, env=os.environ | NO_SPINNING) as server:
                for requests, tokens in WORKLOADS:
                    _, *costs = (
                        milliseconds_each(server, requests, tokens) for _ in range(ROUNDS + 1)
                    )
                    print(
                        f"{name}: {statistics.median(costs):.2f} ms for a request of {tokens} "
                        f"tokens ({min(costs):.2f} to {max(costs):.2f})",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
