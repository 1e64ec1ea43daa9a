"""Measures what a slow compile costs its neighbours, and how fast the limits refuse.

Run as: ./run python ci/isolation.py SLOW_SCHEMA.json [COMMAND...]
COMMAND runs afterwards against the same server, with its HTTP address in place of {}.
"""

import itertools
import json
import resource
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from live import MODEL, Refused, Server, schemas, serving_model

MOST_DELAY = 0.25
MOST_TO_REFUSE = 5.0
# For the data segment of each of the server's processes.
MEMORY_CAP = 16 << 30
NOVELTY = itertools.count()


def timed(server: Server, **sampling: Any) -> tuple[float, str]:
    started = time.perf_counter()
    try:
        server.generate("Hi", {"max_tokens": 1, **sampling}, return_finish_reason=True)
        outcome = "served"
    except Refused as refusal:
        outcome = str(refusal)[:110]
    return time.perf_counter() - started, outcome


def small_request(server: Server) -> float:
    return timed(server, guided_json=schemas.record(a={"const": next(NOVELTY)}))[0]


def beside(server: Server, name: str, sampling: dict[str, Any], must_refuse: bool) -> bool:
    with server.stream() as stream, ThreadPoolExecutor(2) as threads:
        stream.send("1 2 3", {"max_tokens": 4000, "ignore_eos": True, "seed": 1}, stream=True)
        stream.receive()
        heavy = threads.submit(timed, server, **sampling)

        def small_requests() -> float:
            worst = small_request(server)
            while not heavy.done():
                worst = max(worst, small_request(server))
            return worst

        small, gap = threads.submit(small_requests), 0.0
        while not small.done():
            started = time.perf_counter()
            stream.receive()
            gap = max(gap, time.perf_counter() - started)
    seconds, outcome = heavy.result()
    print(f"{name}: {seconds:.2f} s, {outcome}")
    print(f"    longest stall {gap * 1000:.0f} ms, small request {small.result() * 1000:.0f} ms")
    refused = outcome.startswith("INVALID_ARG") and seconds < MOST_TO_REFUSE
    return refused if must_refuse else max(gap, small.result()) < MOST_DELAY


def as_tag(schema: Any, **more: Any) -> dict[str, Any]:
    content = {"type": "json_schema", "json_schema": schema, **more}
    tag = {
        "type": "structural_tag",
        "format": {"type": "tag", "begin": "<a>", "content": content, "end": "</a>"},
    }
    return {"structured_outputs": {"structural_tag": tag}}


def main() -> int:
    slow = json.loads(Path(sys.argv[1]).read_text())
    deep: Any = {}
    for _ in range(256):
        deep = schemas.record(a=deep)
    rules = "".join(f"r{n} ::= [^{chr(0x100 + n)}]{{0,30}} r{n + 1}? root?\n" for n in range(9000))
    cases = [
        ("nothing slow", {"guided_regex": "a"}, False),
        ("slow schema", {"guided_json": slow}, False),
        ("slow schema in a tag", as_tag(slow), False),
        ("slow schema in a tag that needs xgrammar", as_tag(slow, excludes=["</b>"]), False),
        ("16 MB constraint", {"guided_regex": "a" * 16_000_000}, True),
        ("256 levels", {"guided_json": deep}, True),
        ("endless compile", {"guided_grammar": f'root ::= r0\n{rules}r9000 ::= "."'}, True),
        ("endless forced text", {"guided_grammar": 'root ::= "a"{99999999} root?'}, False),
        ("endless forced regex", {"guided_regex": "[xy]a{99999999}", "max_tokens": 9}, True),
    ]
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    with serving_model({"model": MODEL}) as server:
        small_request(server)
        passed = [beside(server, *case) for case in cases]
        if command := [
            part.replace("{}", f"http://{server.address('http')}") for part in sys.argv[2:]
        ]:
            passed.append(subprocess.run(command).returncode == 0)
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
