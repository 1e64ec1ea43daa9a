"""Extraction and a streamed tool loop through unmodified client libraries, and vLLM's benchmark.

The libraries get an environment of their own, from requirements/clients.txt. The model is too
small to call a tool every time, so each loop forces its first call. It may repeat that call until
`max_tokens`, which the OpenAI Agents library takes for an error, so that one asks for one call.

Run as: ./run python ci/check_clients.py [NAME...]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from live import ROOT, serving

from triton_stencil.launch.triton import engine_environment

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
ENVIRONMENT = ROOT / ".venv" / "clients"
PROGRAMS = {p.stem.removeprefix("with_"): p for p in sorted(ROOT.glob("ci/clients/with_*.py"))}
BENCH = "vllm-bench"
BENCH_PROMPTS, BENCH_TOKENS = 8, 16
# The `vllm` command looks up a package of that name, and the CPU build has another.
BENCH_SERVE = """
from vllm.benchmarks.serve import add_cli_args, main
from vllm.utils.argparse_utils import FlexibleArgumentParser
add_cli_args(parser := FlexibleArgumentParser())
main(parser.parse_args())
"""
NO_TELEMETRY_OR_DOWNLOADS = {
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_MODE": "PRODUCTION",  # Or it would read a .env file.
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
}


def install_clients() -> None:
    create = ["uv", "venv", "-q", "--allow-existing", "-p", sys.executable, ENVIRONMENT]
    subprocess.run(create, check=True)
    sync = ["uv", "pip", "sync", "-q", "--require-hashes", "--compile-bytecode", "-p", ENVIRONMENT]
    subprocess.run([*sync, ROOT / "requirements" / "clients.txt"], check=True)


def client_passes(program: Path, url: str) -> bool:
    # Nothing is inherited, so no key or proxy of the user's comes into play.
    environment = {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "none", "MODEL": MODEL}
    environment |= NO_TELEMETRY_OR_DOWNLOADS
    # `task` comes first, since it watches the connections that the library opens.
    command = [ENVIRONMENT / "bin" / "python", "-c", f"import task, {program.stem}"]
    return subprocess.run(command, env=environment, cwd=program.parent).returncode == 0


def bench_passes(url: str, scratch: Path) -> bool:
    figures = scratch / "bench.json"
    command = [sys.executable, "-c", BENCH_SERVE, f"--base-url={url}", "--dataset-name=random"]
    command += ["--random-input-len=32", f"--random-output-len={BENCH_TOKENS}"]
    command += [f"--num-prompts={BENCH_PROMPTS}", "--save-result", f"--result-filename={figures}"]
    # The tokenizer is in the cache, where the server has put it.
    environment = engine_environment() | NO_TELEMETRY_OR_DOWNLOADS | {"OPENAI_API_KEY": "none"}
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    result = json.loads(figures.read_text()) if run.returncode == 0 else {}
    counts = result.get("completed"), result.get("total_output_tokens")
    if counts != (BENCH_PROMPTS, BENCH_PROMPTS * BENCH_TOKENS) or "WARNING: /" in run.stdout:
        print(f"  FAILED  {run.stdout[-2000:]}{run.stderr[-2000:]}", flush=True)
        return False
    print(f"  ok      {counts[0]} requests and {counts[1]} tokens from {result['model_id']}")
    return True


def main() -> int:
    everything = [*PROGRAMS, BENCH]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(everything))
    names = parser.parse_args().names or everything
    if unknown := set(names) - set(everything):
        parser.error(f"there is no check called {unknown.pop()}")
    install_clients()
    failed = []
    with (
        tempfile.TemporaryDirectory() as scratch,
        # Without a key, since the benchmark sends none to /tokenize.
        serving(Path(scratch), "--model", MODEL, "--api-key=") as server,
    ):
        url = f"http://{server.address('gateway')}"
        for name in names:
            print(name, flush=True)
            if name == BENCH:
                passed = bench_passes(url, Path(scratch))
            else:
                passed = client_passes(PROGRAMS[name], url)
            failed += [] if passed else [name]
    print(f"Failed: {', '.join(failed)}" if failed else "All passed.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
