"""Replays recorded answers through vLLM's real scheduler, as if on a GPU, or on a real one.

./run python ci/replay record TRAFFIC ANSWERS    a real model answers each row once
./run python ci/replay simulate ANSWERS          step times come from a cost model
./run python ci/replay measure ANSWERS           an 8B model with dummy weights runs each step
"""

import argparse
import itertools
import json
import os
import sys
from dataclasses import asdict, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path[:1] = [str(ROOT / "ci"), str(ROOT / "tests")]

from replay.cases import ALL, Case  # noqa: E402
from replay.costs import GROUPS, NAMES, Costs  # noqa: E402
from replay.recordings import CHAT, read_recordings  # noqa: E402
from replay.report import report  # noqa: E402
from replay.sides import HELP, parse_sides  # noqa: E402

from support.engines import RUNNERS, emulate_gpu_scheduling  # noqa: E402
from triton_stencil.launch.triton import ENGINE_DEFAULTS  # noqa: E402

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
SIDES = ["stencil", "no-jumps", "peers"]


def count(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def prompt_length(text):
    return None if text == "recorded" else count(text)


def cost(text):
    name, _, value = text.partition("=")
    if name not in NAMES:
        raise argparse.ArgumentTypeError(f"use NAME=VALUE, with one of {', '.join(NAMES)}")
    return name, float(value)


def parse_arguments():
    parser = argparse.ArgumentParser(
        "ci/replay", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    add = commands.add_parser("record").add_argument
    add("traffic", type=Path, help='JSON lines of "task" and "body", an OpenAI chat request')
    add("answers", type=Path)
    add("--model", default=MODEL)
    add("--dtype", default="bfloat16")
    add("--rows", type=count, default=64, help="of each task")
    add("--chat-rows", type=count, default=32)
    simulate, measure = commands.add_parser("simulate"), commands.add_parser("measure")
    for add in (simulate.add_argument, measure.add_argument):
        add("answers", type=Path)
        add("--tokenizer", default=MODEL, help="the recorded model's name or folder")
        add("--sides", nargs="+", default=SIDES, help=HELP)
        add("--tasks", nargs="+", help=f"each but {CHAT} by default; {ALL} takes them in turn")
        add("--loads", nargs="+", type=count, default=[1, 16, 64, 256])
        lengths = {"type": prompt_length, "default": [None, 100, 8000]}
        add("--prompts", nargs="+", **lengths, help='lengths in tokens, or "recorded"')
        add("--unshared-padding", action="store_true", help="so that it is never in the cache")
        add("--mixed", action="store_true", help="also with half of the clients chatting")
        add("--rows", type=count, default=48, help="the fewest to measure in a case")
        add("--warm-up-rows", type=count, default=16, help="other rows, answered first")
        add("--rounds", type=count, default=2, help="the fewest requests for each client")
        add("--cache", type=Path, help="a folder that keeps the peers' results")
        add("--json", type=Path, help="write each result to this file")
        add("--profile", action="store_true", help="of the scheduler, which it slows")
    simulate.add_argument("--cost", nargs="+", type=cost, default=[], metavar="NAME=MS")
    vary = {"nargs": "*", "choices": list(dict.fromkeys([*GROUPS, *NAMES])), "metavar": "NAME"}
    simulate.add_argument("--vary", **vary, help=f"halve and double each of {', '.join(GROUPS)}")
    return parser.parse_args()


def cases_of(given, costs):
    recorded = list(read_recordings(given.answers))
    tasks = given.tasks or [task for task in recorded if task != CHAT]
    if unknown := {*tasks, CHAT}.difference(recorded, [ALL]):
        sys.exit(f"{given.answers} has no task {', '.join(sorted(unknown))}")
    all_costs = [costs]
    if costs and given.vary is not None:
        all_costs += [costs.scaled(name, by) for name in given.vary or GROUPS for by in (0.5, 2)]
    sizes = given.rows, given.warm_up_rows, given.rounds, not given.unshared_padding
    mixes = [False, True] if given.mixed else [False]
    return [
        Case(task, load, length, mixed, assumed, *sizes)
        for assumed, length, load, mixed, task in itertools.product(
            all_costs, given.prompts, given.loads, mixes, tasks
        )
        if load > 1 or not mixed
    ]


def replay(given):
    costs = replace(Costs(), **dict(given.cost)) if given.command == "simulate" else None
    cases = cases_of(given, costs)
    try:
        sides = parse_sides(given.sides)
    except ValueError as error:
        sys.exit(str(error))
    if costs is None and any(side.method == "mtp" for side in sides):
        sys.exit("mtp can only be simulated")
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
    os.environ.setdefault("VLLM_CPU_OMP_THREADS_BIND", "nobind")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    emulate_gpu_scheduling("v2", asynchronous=True)
    from replay.runner import Runner

    runner = Runner(given.answers, given.tokenizer, costs is None, given.cache, given.profile)
    results = runner.run(sides, cases)
    report(results, costs)
    lines = [
        {"side": side.name} | asdict(case) | asdict(result)
        for case in cases
        for side, result in results[case].items()
    ]
    if given.json:
        given.json.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return any(line["wrong_answers"] for line in lines)


def record(given):
    emulate_gpu_scheduling(RUNNERS[0], asynchronous=False)
    os.environ["VLLM_CPU_KVCACHE_SPACE"] = "4"  # For many requests at once.
    from replay import record

    traffic = record.read_traffic(given.traffic, given.rows, given.chat_rows)
    record.record(traffic, given.model, given.dtype, given.answers)


if __name__ == "__main__":
    arguments = parse_arguments()
    os.environ.update(ENGINE_DEFAULTS | os.environ)
    sys.exit((record if arguments.command == "record" else replay)(arguments))
