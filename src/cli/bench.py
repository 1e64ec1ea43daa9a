"""Measure Stencil against vLLM's own server: the same model, settings and requests."""

import argparse
import asyncio
import importlib.util
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from triton_stencil.bench import report, servers
from triton_stencil.bench.cases import INTERFACES, Agenda, Case, Load
from triton_stencil.bench.chart import draw_chart
from triton_stencil.bench.compare import pair_up
from triton_stencil.bench.measure import Timer
from triton_stencil.bench.perf_analyzer import run_perf_analyzer
from triton_stencil.bench.results import Figures
from triton_stencil.bench.workloads import BUILT_IN, ChatTask, Task, Workload, read_workloads
from triton_stencil.errors import SetupError
from triton_stencil.launch.processes import exit_on_termination

if TYPE_CHECKING:
    from triton_stencil.bench.model import Model

PROMPT_LOADS = [1, 16, 128]
CHAT_LOADS = [1, 16]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, count = parser.add_argument, _at_least(1)
    add("workloads", nargs="?", type=Path, default=BUILT_IN, help="JSON Lines, plain or gzip")
    add("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct", metavar="NAME_OR_FOLDER")
    add("--engine", type=_json_object, default={}, help="model.json settings for every server")
    add("--only", nargs="+", metavar="TASK_OR_GROUP", help="leave out the other tasks")
    add("--at-once", nargs="*", type=count, metavar="N", help="default: 1 16, and 128 for prompts")
    add("--mixed", nargs="+", type=_at_least(2), default=[], metavar="N", help="loads of half chat")
    add("--interfaces", nargs="+", choices=INTERFACES)
    add("--full", action="store_true", help="every task on every interface and load")
    add("--repeats", type=count, default=3, help="waves of a prompt to take the median of")
    add = parser.add_argument_group("chat tasks").add_argument
    add("--rows", nargs="+", type=count, metavar="N", help="for every load, or for each in turn")
    add("--first-row", type=_at_least(0), default=0, metavar="N", help="skip this many of a task")
    add("--warm-up", type=_at_least(0), default=2, metavar="N", help="untimed rows (default: 2)")
    add("--floor", action="store_true", help="also time the prefill of each prompt and its answer")
    add = parser.add_argument_group("servers and files").add_argument
    add("--peers", nargs="+", choices=servers.PEERS, default=servers.DEFAULT_PEERS)
    add("--side", choices=("both", "stencil", "peers", "none"), default="both", help="what to run")
    add("--name", default=servers.PRODUCT, help="what to call Stencil with these settings")
    add("--saved", nargs="+", type=Path, default=[], metavar="FILE", help="earlier --json to merge")
    add("--json", type=Path, metavar="FILE", help="write every figure and answer here")
    add("--chart", type=Path, metavar="FILE", help="draw the speed-ups here, as PNG or SVG")


def _at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"must be a whole number, {least} or more")
        return int(text)

    return whole_number


def _json_object(text: str) -> dict[str, Any]:
    return dict(json.loads(text))


def run(arguments: argparse.Namespace) -> int:
    exit_on_termination()
    tasks = read_workloads(arguments.workloads, arguments.only)
    cases, names = _agenda(arguments, tasks).cases(tasks), _server_names(arguments)
    if not cases:
        raise SetupError("there is no load to measure; give --at-once or --mixed a number")
    for path in filter(None, (arguments.json, arguments.chart)):
        if not path.parent.is_dir():
            raise SetupError(f"there is no folder {path.parent} to write {path.name} in")
    from triton_stencil.bench.model import Model  # It takes seconds to import vLLM.

    # A peer cannot add descriptions, and only equal prompts give a measure of speed.
    own = {"add_descriptions": False} | (arguments.engine.get(servers.PRODUCT) or {})
    model = Model(arguments.model, arguments.engine | {servers.PRODUCT: own})
    figures = Figures.for_engine(model.engine)
    for path in arguments.saved:
        figures.merge(path)
    if names:
        _warn(arguments, cases, figures)
    total = len(names) * sum(len(case.rows) for case in cases)
    try:
        with tqdm(total=total, unit="row", disable=None, leave=False) as progress:
            for name in names:
                asyncio.run(_measure(name, model, cases, figures, progress))
    finally:  # What was measured outlasts a server's failure, or Ctrl-C.
        if figures.results:
            print(report.tables(figures))
            if arguments.json:
                arguments.json.write_text(figures.model_dump_json(indent=1), encoding="utf-8")
    if arguments.chart:
        if not (pairs := pair_up(figures.results)):
            raise SetupError("--chart needs both sides; run both, or give the other with --saved")
        draw_chart(pairs, arguments.chart)
    return 0


def _agenda(arguments: argparse.Namespace, tasks: list[Task]) -> Agenda:
    at_once = arguments.at_once
    if at_once is None:
        at_once = CHAT_LOADS if any(isinstance(t, ChatTask) for t in tasks) else PROMPT_LOADS
    loads = [*map(Load, at_once), *(Load(n, mixed=True) for n in arguments.mixed)]
    rows = arguments.rows or []
    if len(rows) not in (0, 1, len(loads)):
        raise SetupError(f"--rows takes one number, or one for each of the {len(loads)} loads")
    return Agenda(
        list(dict.fromkeys(loads)),
        arguments.interfaces,
        arguments.full,
        arguments.repeats,
        dict(zip(loads, rows * len(loads), strict=False)),
        arguments.first_row,
        arguments.warm_up,
        arguments.floor,
    )


def _server_names(arguments: argparse.Namespace) -> list[str]:
    if arguments.name in servers.PEERS:
        raise SetupError(f"--name: {arguments.name} is a peer; choose another")
    if arguments.side == "none" and not arguments.saved:
        raise SetupError("--side none only reports; give it --saved")
    names = [arguments.name] if arguments.side in ("both", "stencil") else []
    names += dict.fromkeys(arguments.peers if arguments.side in ("both", "peers") else ())
    if "vllm-suffix" in names and not importlib.util.find_spec("arctic_inference"):
        raise SetupError("vllm-suffix needs the package arctic-inference; install it")
    return names


def _warn(arguments: argparse.Namespace, cases: list[Case], figures: Figures) -> None:
    """Say now, and not after the run, which cases will give no ratio."""
    saved = {result.key for result in figures.results}
    for case in cases:
        place = f"{case.task.id}, at once {case.load.at_once}"
        if case.repeated:
            _say(f"{place}: {case.repeated} rows will be repeats; lower --rows")
        if arguments.saved and arguments.side != "both" and case.key not in saved:
            _say(f"{place}: nothing saved has these rows; give the same loads and rows")


async def _measure(
    name: str, model: "Model", cases: list[Case], figures: Figures, progress: "tqdm[Any]"
) -> None:
    engine = model.engine
    if name in servers.PEERS:
        rows = (row for case in cases for row in case.warm_up + case.rows)
        engine = model.peer_settings(has_tools=any(row.get("tools") for row in rows))
    _say(f"starting {name}")
    progress.set_description(name)
    with tempfile.TemporaryDirectory(prefix="stencil-bench-") as scratch:
        async with servers.started(name, engine, Path(scratch)) as server:
            timer = Timer(server, model.render, progress.update)
            await timer.warm_up(cases)
            for number, case in enumerate(cases, 1):
                figures.add(result := await timer.measure(case))
                _say(f"[{number}/{len(cases)}] {report.progress_line(result)}")
            memory = map(round, server.memory_mb())
            figures.memory_mb[name], figures.front_memory_mb[name] = memory
            if server.is_ours:
                figures.own_settings[name] = model.own_settings
                if isinstance(first := cases[0].task, Workload):
                    figures.perf_analyzer[name] = run_perf_analyzer(
                        server.grpc_address, first, model.render, Path(scratch)
                    )


def _say(line: str) -> None:
    tqdm.write(line, file=sys.stderr)
