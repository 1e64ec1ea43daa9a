"""Runs each engine's cases in a process of its own, and keeps the peers' results if asked."""

import cProfile
import hashlib
import itertools
import json
import multiprocessing
import pstats
import sys
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from replay.cases import Case, Result
from replay.engines import start_engine
from replay.load import run_case
from replay.recordings import read_recordings
from replay.sides import Side

from support.server import ON_GPU

# Room after the prompt. The same for most runs, since a longer context costs the worker time.
MIN_CONTEXT, ROOM = 16384, 4096
PROFILE_LINES = 45
# A change to these leaves the kept results as they are.
PRESENTATION = ("__main__.py", "record.py", "report.py")


@dataclass(frozen=True)
class Runner:
    recordings: Path
    tokenizer: str
    measured: bool
    # A folder for the peers' results.
    cache: Path | None
    profile: bool

    def run(self, sides: list[Side], cases: list[Case]) -> dict[Case, dict[Side, Result]]:
        results, missing = {}, defaultdict(list)
        for side, case in itertools.product(sides, cases):
            if (file := self._file(side, case)) and file.exists():
                results[side, case] = Result(**json.loads(file.read_text()))
            else:
                missing[side.engine].append((side, case))
        # A fork saves importing vLLM again, but CUDA does not survive one.
        context = multiprocessing.get_context("spawn" if ON_GPU else "fork")
        for runs in missing.values():
            with ProcessPoolExecutor(1, context) as process:
                results |= process.submit(self._run_here, runs).result()
        return {case: {side: results[side, case] for side in sides} for case in cases}

    def _file(self, side: Side, case: Case) -> Path | None:
        if side.is_stencil or self.profile or not self.cache:
            return None
        return self.cache / hashlib.sha256(repr((self._inputs, side, case)).encode()).hexdigest()

    @cached_property
    def _inputs(self) -> tuple:
        """All else that a peer's result depends on. The costs are a part of its case."""
        code = [p for p in Path(__file__).parent.glob("*.py") if p.name not in PRESENTATION]
        content = b"".join(path.read_bytes() for path in [self.recordings, *sorted(code)])
        return hashlib.sha256(content).hexdigest(), sys.modules["vllm"].__version__

    def _run_here(self, runs: list[tuple[Side, Case]]) -> dict[tuple[Side, Case], Result]:
        tasks, results = read_recordings(self.recordings), {}
        context = max(MIN_CONTEXT, *((case.prompt_tokens or 0) + ROOM for _, case in runs))
        engine = start_engine(runs[0][0], self.tokenizer, context, self.measured)
        for side, its_runs in itertools.groupby(runs, key=lambda run: run[0]):
            started, profiler = time.process_time(), cProfile.Profile() if self.profile else None
            for _, case in its_runs:
                results[side, case] = run_case(engine, side, case, tasks, profiler)
                if file := self._file(side, case):
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.write_text(json.dumps(asdict(results[side, case])))
            print(f"{side.name} took {time.process_time() - started:.0f} s of CPU", file=sys.stderr)
            if profiler:
                _print_profile(side, profiler)
        return results


def _print_profile(side: Side, profiler: cProfile.Profile) -> None:
    print(f"Profile of {side.name}")
    for order in ("cumulative", "tottime"):
        pstats.Stats(profiler).strip_dirs().sort_stats(order).print_stats(PROFILE_LINES)
    sys.stdout.flush()
