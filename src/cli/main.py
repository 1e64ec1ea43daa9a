"""Serve, check and measure constrained generation on Triton and vLLM."""

import argparse
import importlib
import sys

from triton_stencil.errors import SetupError

COMMANDS = {
    "serve": "start Triton with this backend",
    "gateway": "serve OpenAI's API in front of a running Triton",
    "check": "tell whether a schema, regex or grammar will be served",
    "install": "put the backend into an existing Triton",
    "bench": "measure Stencil against vLLM's own server",
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="stencil", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, allow_abbrev=False)
        if sys.argv[1:2] == [name]:  # Each command imports only what it needs.
            command = importlib.import_module(f"triton_stencil.cli.{name}")
            subparser.description = command.__doc__
            command.add_arguments(subparser)
    arguments, others = parser.parse_known_args()
    if hasattr(arguments, "passed_on"):
        arguments.passed_on = others
    elif others:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    try:
        return int(command.run(arguments))
    except SetupError as error:
        print(f"stencil: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
