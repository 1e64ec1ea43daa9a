"""Scores Stencil's answers beside those of vLLM's own server, on labelled traffic.

Run as: ./run python ci/accuracy.py traffic.jsonl.gz
It fails if a task scores below the peer by more than chance explains.
"""

import asyncio
import json
import math
import statistics
import sys
import tempfile
from pathlib import Path

from traffic import Row, argument_parser, read_tasks, score

from triton_stencil.bench import clients, servers
from triton_stencil.bench.model import Model

AT_ONCE = 16
PEER = "vllm"


async def scores_of(
    name: str, settings: Model, tasks: dict[str, list[Row]]
) -> dict[str, list[float]]:
    """An error, or an answer that is cut off, scores 0."""
    places = asyncio.Semaphore(AT_ONCE)
    engine = settings.peer_settings(has_tools=True) if name == PEER else settings.engine
    with tempfile.TemporaryDirectory() as scratch:
        async with servers.started(name, engine, Path(scratch)) as server:

            async def ask(row: Row) -> float:
                async with places:
                    answer = await clients.timed(server.clients["gateway"], row["body"])
                if answer.error or answer.cut_off:
                    return 0
                return float(score(row, answer.text, answer.calls))

            return {task: await asyncio.gather(*map(ask, rows)) for task, rows in tasks.items()}


def estimate(values: list[float]) -> tuple[float, float]:
    """The mean in percent, and the half-width of its 95% interval."""
    error = statistics.stdev(values) / math.sqrt(len(values))
    return 100 * statistics.mean(values), 196 * error


def report(ours: dict[str, list[float]], peers: dict[str, list[float]]) -> bool:
    """Print a table, and return whether Stencil is surely worse at some task."""
    print("| Task | Rows | Stencil | vLLM | Difference |\n|---|---|---|---|---|")
    is_worse = False
    for task in ours:
        gain, margin = estimate([a - b for a, b in zip(ours[task], peers[task], strict=True)])
        sides = " | ".join("{:.1f} ± {:.1f}".format(*estimate(one[task])) for one in (ours, peers))
        print(f"| `{task}` | {len(ours[task])} | {sides} | {gain:+.1f} ± {margin:.1f} |")
        is_worse |= gain + margin < 0
    return is_worse


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("--engine", type=json.loads, default={}, help="settings for both, as JSON")
    parser.add_argument("--tasks", nargs="+", help="run only these")
    parser.add_argument("--side", choices=[servers.PRODUCT, PEER], help="run only this server")
    parser.add_argument("--json", type=Path, help="keep the scores here, beside those that it has")
    given = parser.parse_args()
    tasks, model = read_tasks(given.traffic, given.rows), Model(given.model, given.engine)
    tasks = {name: tasks[name] for name in given.tasks or tasks}
    saved = json.loads(given.json.read_text()) if given.json and given.json.exists() else {}
    sides = saved.setdefault(f"{given.model} {given.rows} {given.engine} {list(tasks)}", {})
    for name in [given.side] if given.side else [servers.PRODUCT, PEER]:
        sides[name] = asyncio.run(scores_of(name, model, tasks))
        if given.json:
            given.json.write_text(json.dumps(saved))
    return len(sides) == 2 and report(sides[servers.PRODUCT], sides[PEER])


if __name__ == "__main__":
    sys.exit(main())
