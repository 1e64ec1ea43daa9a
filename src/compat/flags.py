"""Reads vLLM's engine flags with vLLM's own parser, into what `model.json` would hold."""

import argparse
import dataclasses
import json
from collections.abc import Callable
from functools import wraps
from typing import Any, NoReturn

from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.utils.argparse_utils import FlexibleArgumentParser

from triton_stencil.errors import SetupError


class _Parser(FlexibleArgumentParser):  # type: ignore[misc]
    def error(self, message: str) -> NoReturn:
        raise SetupError(message)


def engine_parser() -> argparse.ArgumentParser:
    """Its result holds only the flags that were given, as JSON values. It raises `SetupError`."""
    # A flag that is added later replaces one that some release has too.
    parser: argparse.ArgumentParser = _Parser(
        add_help=False, argument_default=argparse.SUPPRESS, conflict_handler="resolve"
    )
    AsyncEngineArgs.add_cli_args(parser)
    for action in parser._actions:
        action.default = argparse.SUPPRESS
        if callable(action.type):
            action.type = _keeping_json(action.type)
    return parser


def _keeping_json(convert: Callable[[str], Any]) -> Callable[[str], Any]:
    """Where vLLM makes a config object of a flag, keep the JSON that it has accepted."""

    @wraps(convert, updated=())  # Errors name the type.
    def read(text: str) -> Any:
        value = convert(text)
        return json.loads(text) if dataclasses.is_dataclass(value) else value

    return read
