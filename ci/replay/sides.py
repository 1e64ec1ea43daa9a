"""Runs each side's cases in a process of its own, and keeps the peers' results if asked."""

import cProfile
import hashlib
import json
import multiprocessing
import pstats
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

from replay.cases import STENCIL, Case, Result
from replay.engines import start_engine
from replay.load import run_case
from replay.recordings import read_recordings

from support.server import ON_GPU

# Room after the prompt. The same for most runs, since a longer context costs the worker time.
MIN_CONTEXT, ROOM = 16384, 4096
PROFILE_LINES = 45


@dataclass(frozen=True)
class Runner:
    recordings: Path
    tokenizer: str
    measured: bool
    # A folder for the peers' results.
    cache: Path | None
    profile: bool

    def run(self, side: str, cases: list[Case]) -> list[Result]:
        files = self._files(side, cases)
        known = {c: Result(**json.loads(f.read_text())) for c, f in files.items() if f.exists()}
        if missing := [case for case in cases if case not in known]:
            started = time.monotonic()
            # A fork saves importing vLLM again, but CUDA does not survive one.
            context = multiprocessing.get_context("spawn" if ON_GPU else "fork")
            with ProcessPoolExecutor(1, context) as process:
                known |= process.submit(self._run_here, side, missing).result()
            print(f"{side} took {time.monotonic() - started:.0f} s", file=sys.stderr)
            for case in files.keys() & missing:
                files[case].write_text(json.dumps(asdict(known[case])))
        return [known[case] for case in cases]

    def _files(self, side: str, cases: list[Case]) -> dict[Case, Path]:
        if side in STENCIL or not self.cache:
            return {}
        self.cache.mkdir(parents=True, exist_ok=True)
        inputs = [self.recordings, *sorted(Path(__file__).parent.glob("*.py"))]
        digest = hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()
        version = sys.modules["vllm"].__version__
        keys = {case: repr((digest, version, side, case)).encode() for case in cases}
        return {case: self.cache / hashlib.sha256(key).hexdigest() for case, key in keys.items()}

    def _run_here(self, side: str, cases: list[Case]) -> dict[Case, Result]:
        tasks = read_recordings(self.recordings)
        context = max(MIN_CONTEXT, *((case.prompt_tokens or 0) + ROOM for case in cases))
        engine = start_engine(side, self.tokenizer, context, self.measured)
        profiler = cProfile.Profile() if self.profile else None
        results = {case: run_case(engine, case, tasks, profiler) for case in cases}
        if profiler:
            print(f"Profile of {side}")
            for order in ("cumulative", "tottime"):
                pstats.Stats(profiler).strip_dirs().sort_stats(order).print_stats(PROFILE_LINES)
            sys.stdout.flush()
        return results
