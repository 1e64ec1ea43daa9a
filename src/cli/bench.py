"""Measure Stencil against vLLM's own server: the same model, settings and requests, in one run."""

import argparse
import asyncio
import dataclasses
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tqdm import tqdm

from triton_stencil.bench import measure, report, servers
from triton_stencil.bench.perf_analyzer import run_perf_analyzer
from triton_stencil.bench.workloads import BUILT_IN, Workload, read_workloads
from triton_stencil.errors import SetupError
from triton_stencil.launch.processes import exit_on_termination


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("workloads", nargs="?", type=Path, default=BUILT_IN, help="a JSON Lines file")
    add("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct", metavar="NAME_OR_FOLDER")
    add("--engine", type=_json_object, default={}, help="model.json settings for every server")
    add("--only", nargs="+", metavar="ID_OR_GROUP", help="leave out the other workloads")
    add("--at-once", nargs="+", type=_positive, default=[1, 16, 128], metavar="N")
    add("--interfaces", nargs="+", choices=measure.COUNTERPARTS, default=list(measure.COUNTERPARTS))
    add("--full", action="store_true", help="every workload on every interface and load")
    add("--peers", nargs="+", choices=servers.PEERS, default=list(servers.PEERS))
    add("--repeats", type=_positive, default=3, help="runs to take the median of (default: 3)")
    add("--json", type=Path, metavar="FILE", help="write every figure here")
    add("--chart", type=Path, metavar="FILE", help="draw the speed-ups here, as PNG or SVG")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("must be a whole number, 1 or more")
    return int(text)


def _json_object(text: str) -> dict[str, Any]:
    return dict(json.loads(text))


def run(arguments: argparse.Namespace) -> int:
    exit_on_termination()
    workloads = read_workloads(arguments.workloads, arguments.only)
    for path in filter(None, (arguments.json, arguments.chart)):
        if not path.parent.is_dir():
            raise SetupError(f"there is no folder {path.parent} to write {path.name} in")
    with tempfile.TemporaryDirectory(prefix="stencil-bench-") as scratch:
        results, extras = asyncio.run(_measure_all(arguments, workloads, Path(scratch)))
    pairs = report.pair_up(results)
    print(report.table(pairs), end="\n\n")
    for name, value in extras.items():
        print(f"{name}: {value}")
    if arguments.json:
        figures = {"results": [dataclasses.asdict(result) for result in results], **extras}
        arguments.json.write_text(json.dumps(figures, indent=1))
    if arguments.chart:
        report.draw_chart(pairs, arguments.chart)
    return 0


async def _measure_all(
    arguments: argparse.Namespace, workloads: list[Workload], scratch: Path
) -> tuple[list[measure.Result], dict[str, Any]]:
    render, engine = _chat_renderer(arguments.model), _engine_settings(arguments)
    agenda = {
        name: measure.cases(
            name, workloads, arguments.interfaces, arguments.at_once, arguments.full
        )
        for name in dict.fromkeys([servers.PRODUCT, *arguments.peers])
    }
    results = []
    extras: dict[str, Any] = {"engine": engine, "memory_mb": {}, "front_memory_mb": {}}
    with tqdm(total=sum(map(len, agenda.values())), unit="case") as progress:
        for name, cases in agenda.items():
            progress.set_description(f"starting {name}")
            async with servers.started(name, engine, scratch) as server:
                timer = measure.Timer(server, render, arguments.repeats)
                await timer.warm_up(max(arguments.at_once))
                for case in cases:
                    progress.set_description(f"{name}: {case.workload.id}, {case.at_once} at once")
                    results.append(await timer.measure(case))
                    progress.update()
                extras["memory_mb"][name], extras["front_memory_mb"][name] = map(
                    round, server.memory_mb()
                )
                if name == servers.PRODUCT:
                    progress.set_description("perf_analyzer")
                    first = workloads[0]
                    extras["perf_analyzer"] = run_perf_analyzer(
                        server.grpc_address, first, render(first.prompt), scratch
                    )
    return results, extras


def _engine_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    from triton_stencil.engine.settings import platform_defaults

    # Without prefix caching a repeated prompt costs what a new one does.
    ours = {"model": arguments.model, "enable_prefix_caching": False}
    return {**platform_defaults(), **ours, **arguments.engine}


def _chat_renderer(model: str) -> Callable[[str], str]:
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(model)
    except (OSError, ValueError) as error:
        raise SetupError(f"cannot load {model}: {error}") from None
    if not tokenizer.chat_template:
        return str
    return lambda prompt: tokenizer.apply_chat_template(
        [{"role": "user", "content": prompt}], tokenize=False, add_generation_prompt=True
    )
