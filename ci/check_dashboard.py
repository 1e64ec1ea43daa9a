"""Runs every query of a Grafana dashboard on a real Prometheus that scrapes a real server.

vLLM's dashboard is examples/observability/prometheus_grafana/grafana.json in its repository.

Run as: ./run python ci/check_dashboard.py DASHBOARD [--prometheus PROGRAM]
"""

import argparse
import json
import math
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from live import MODEL, Server, serving

from triton_stencil.launch import processes

# So little KV cache that the requests below preempt one another.
FLAGS = "--max-model-len 256 --block-size 32 --num-gpu-blocks-override 12"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
# Series that other dashboards read, which the traffic must have moved.
MUST_RISE = ["vllm:num_preemptions_total", "vllm:prefix_cache_hits_total"]
MUST_RISE += ["vllm:num_requests_waiting", "vllm:num_requests_running", "vllm:kv_cache_usage_perc"]
SCRAPE_SECONDS = 1


def expressions(node: Any) -> Iterator[str]:
    if isinstance(node, dict) and node.get("expr"):
        yield node["expr"]
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from expressions(child)


@contextmanager
def scraping(program: str, target: str, folder: Path) -> Iterator[str]:
    """Yields the address of Prometheus's API."""
    job = {"job_name": "stencil", "static_configs": [{"targets": [target]}]}
    config = {"global": {"scrape_interval": f"{SCRAPE_SECONDS}s"}, "scrape_configs": [job]}
    (folder / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{processes.free_ports(1)[0]}"
    command = [program, "--config.file=prometheus.yml", f"--web.listen-address={address}"]
    command.append("--storage.tsdb.path=data")
    with processes.running(command, cwd=folder, stderr=subprocess.DEVNULL) as prometheus:
        processes.wait_until_ready(prometheus, f"http://{address}/-/ready")
        yield f"http://{address}/api/v1"


def values(api: str, query: str) -> list[float]:
    reply = json.loads(processes.fetch(f"{api}/query?{urlencode({'query': query})}"))
    return [float(series["value"][1]) for series in reply["data"]["result"]]


def send_traffic(server: Server) -> None:
    prompt = "Here are some facts about the cities of the world, one after another. " * 3
    plain = {"max_tokens": 80, "ignore_eos": True}
    constrained = {"guided_json": json.dumps(SCHEMA), "temperature": 0}
    with ThreadPoolExecutor(12) as clients:
        list(clients.map(lambda kind: server.text(prompt, **kind), [plain, constrained] * 8))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dashboard", type=Path)
    parser.add_argument("--prometheus", default="prometheus")
    arguments = parser.parse_args()
    queries = list(expressions(json.loads(arguments.dashboard.read_bytes())))
    with (
        tempfile.TemporaryDirectory() as scratch,
        serving(Path(scratch), "--model", MODEL, *FLAGS.split()) as server,
        scraping(arguments.prometheus, server.address("metrics"), Path(scratch)) as api,
    ):
        while values(api, "up") != [1]:
            time.sleep(SCRAPE_SECONDS)
        began = time.monotonic()
        send_traffic(server)
        time.sleep(3 * SCRAPE_SECONDS)
        window = f"{math.ceil(time.monotonic() - began) + 5}s"
        # The dashboard fills its menu of models in the same way.
        (model,) = json.loads(processes.fetch(f"{api}/label/model_name/values"))["data"]
        failures = 0
        rises = [f"max_over_time({name}[{window}]) > 0" for name in MUST_RISE]
        for query in queries + rises:
            query = re.sub(r"\$__(rate_interval|interval|range)", window, query)
            found = values(api, re.sub(r"\$\{?model_name\}?", model, query))
            has_data = bool(found) and all(map(math.isfinite, found))
            failures += not has_data
            shown = " ".join(f"{value:.3g}" for value in found[:5])
            print(f"{'ok' if has_data else 'NO DATA':<8}{' '.join(query.split())}  ->  {shown}")
    print(f"{len(queries)} queries of the dashboard, {len(rises)} others, {failures} without data")
    return int(bool(failures) or not queries)


if __name__ == "__main__":
    sys.exit(main())
