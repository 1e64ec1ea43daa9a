"""Tell whether a schema, regex or grammar will be served, and show sample outputs.

Exits with 0 if every file will be served, 1 if one is refused, and 2 if one cannot be read.
"""

import argparse
import io
import json
import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import get_args

from llguidance import LLTokenizer

from triton_stencil.constraints.dialect import guess_kind
from triton_stencil.constraints.pool import WorkerPool
from triton_stencil.constraints.samples import sample_outputs
from triton_stencil.constraints.types import Constraint, Kind
from triton_stencil.errors import InvalidRequest, SetupError, StencilError
from triton_stencil.matching.vocabulary import Vocabulary
from triton_stencil.request.spellings import MAX_CONSTRAINT_CHARACTERS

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
    parser.add_argument(
        "--tokenizer", metavar="FILE", help="a tokenizer.json, for a constraint that names tokens"
    )


def run(arguments: argparse.Namespace) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A sample may hold any character.
    try:
        vocabulary = _vocabulary(arguments.tokenizer)
        files = [(name, _read(name, arguments.kind)) for name in arguments.files]
    except SetupError as error:
        print(f"stencil: {error}", file=sys.stderr)
        return UNREADABLE
    # Loaded beforehand, as in the server, so that it does not count against a compile's time.
    with_xgrammar = any(file.kind in ("gbnf", "lark", "structural_tag") for _, file in files)
    with closing(WorkerPool(vocabulary.table(), with_xgrammar=with_xgrammar)) as pool:
        return max(_check(name, constraint, arguments.samples, pool) for name, constraint in files)


def _check(name: str, constraint: Constraint, samples: int, pool: WorkerPool) -> int:
    try:
        if len(constraint.source) > MAX_CONSTRAINT_CHARACTERS:
            raise InvalidRequest(f"it is over {MAX_CONSTRAINT_CHARACTERS:,} characters; shorten it")
        plan = pool.plan(constraint)
    except StencilError as error:
        print(f"{name}: this {_NAMES[constraint.kind]} is refused: {error}")
        return REFUSED
    engine = "llguidance" if plan.format == "lark" else "xgrammar"
    print(f"{name}: this {_NAMES[constraint.kind]} will be served, by {engine}")
    for note in plan.notes:
        print(f"  note: {note}")
    if constraint.kind == "regex" and constraint.source != constraint.source.strip():
        print("  note: the spaces around the pattern are part of it")
    if plan.withhold:
        print(
            "  note: the answer is sent once it has passed the final check, so it does not stream"
        )
    if samples > 0:
        _show_samples(constraint, samples, pool)
    return SERVED


def _text_of(name: str) -> str:
    try:
        data = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
        return data.decode(json.detect_encoding(data)).replace("\r\n", "\n")
    except OSError as error:
        raise SetupError(f"{name} cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise SetupError(f"{name} is not Unicode text; save it as UTF-8") from None


def _vocabulary(tokenizer: str | None) -> Vocabulary:
    if tokenizer is None:
        return Vocabulary.of_bytes()
    try:
        return Vocabulary(LLTokenizer(_text_of(tokenizer)))
    except ValueError:
        raise SetupError(f"{tokenizer} is not a tokenizer; give a model's tokenizer.json") from None


def _read(name: str, kind: Kind | None) -> Constraint:
    text = _text_of(name)
    suffix = Path(name).suffix.lower()
    kind = kind or _SUFFIXES.get(suffix) or guess_kind(text, is_json=suffix == ".json")
    # An editor ends the last line, and in a regex that would be a character to match.
    if kind == "regex":
        text = "\n".join(line for line in text.split("\n") if line.strip())
    return Constraint(kind, text)


def _show_samples(constraint: Constraint, count: int, pool: WorkerPool) -> None:
    samples: list[str] = []
    with suppress(InvalidRequest):  # Sampling ran past the limits, which compiling did not.
        samples = pool.run(sample_outputs, (constraint, count))
    for sample in samples:
        print(f"  sample: {sample if sample.isprintable() and sample else repr(sample)}")
    if not samples:
        print("  no sample: random choices did not reach the end of an output")
