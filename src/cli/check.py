"""Tell whether a schema, regex or grammar will be served, and show sample outputs.

Exits with 0 if every file will be served, 1 if one is refused, and 2 if one cannot be read.
"""

import argparse
import json
import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import get_args

from triton_stencil.constraints.dialect import guess_kind
from triton_stencil.constraints.pool import WorkerPool
from triton_stencil.constraints.samples import sample_outputs
from triton_stencil.constraints.types import Constraint, Kind
from triton_stencil.constraints.vocabulary import Vocabulary
from triton_stencil.errors import InvalidRequest, StencilError

SERVED, REFUSED, UNREADABLE = 0, 1, 2
_SUFFIXES: dict[str, Kind] = {
    ".regex": "regex",
    ".re": "regex",
    ".gbnf": "gbnf",
    ".ebnf": "gbnf",
    ".lark": "lark",
}
_NAMES: dict[Kind, str] = {
    "json": "JSON Schema",
    "regex": "regex",
    "choice": "list of choices",
    "gbnf": "GBNF grammar",
    "lark": "Lark grammar",
    "structural_tag": "structural tag",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="a constraint; - is standard input"
    )
    parser.add_argument(
        "--kind", choices=get_args(Kind), help="by default, told from the name and the content"
    )
    parser.add_argument(
        "--samples", type=int, default=3, metavar="N", help="outputs to show (default: 3)"
    )


def run(arguments: argparse.Namespace) -> int:
    with closing(WorkerPool(Vocabulary.of_bytes().table(), with_xgrammar=False)) as pool:
        return max(_check(name, arguments, pool) for name in arguments.files)


def _check(name: str, arguments: argparse.Namespace, pool: WorkerPool) -> int:
    try:
        constraint = _read(name, arguments.kind)
    except OSError as error:
        print(f"{name}: cannot be read: {error.strerror}", file=sys.stderr)
        return UNREADABLE
    except UnicodeError:
        print(f"{name}: cannot be read: it is not Unicode text; save it as UTF-8", file=sys.stderr)
        return UNREADABLE
    try:
        plan = pool.plan(constraint)
    except StencilError as error:
        print(f"{name}: this {_NAMES[constraint.kind]} is refused: {error}")
        return REFUSED
    engine = "llguidance" if plan.format == "lark" else "xgrammar"
    print(f"{name}: this {_NAMES[constraint.kind]} will be served, by {engine}")
    for note in plan.notes:
        print(f"  note: {note}")
    if plan.withhold:
        print(
            "  note: the answer is sent once it has passed the final check, so it does not stream"
        )
    if arguments.samples > 0:
        _show_samples(constraint, arguments.samples, pool)
    return SERVED


def _read(name: str, kind: Kind | None) -> Constraint:
    data = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
    text = data.decode(json.detect_encoding(data)).replace("\r\n", "\n")
    suffix = Path(name).suffix.lower()
    kind = kind or _SUFFIXES.get(suffix) or guess_kind(text, is_json=suffix == ".json")
    # An editor ends the last line, and in a regex that would be a character to match.
    return Constraint(kind, text.strip("\r\n") if kind == "regex" else text)


def _show_samples(constraint: Constraint, count: int, pool: WorkerPool) -> None:
    samples: list[str] = []
    with suppress(InvalidRequest):  # Sampling ran past the limits, which compiling did not.
        samples = pool.run(sample_outputs, (constraint, count))
    for sample in samples:
        print(f"  sample: {sample if sample.isprintable() and sample else repr(sample)}")
    if not samples:
        print("  no sample: random choices did not reach the end of an output")
