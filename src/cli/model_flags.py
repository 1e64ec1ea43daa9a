"""Sorts the flags that `stencil serve` does not know into Triton's and the model's."""

import json
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from triton_stencil.errors import SetupError
from triton_stencil.protocol import KEY

# Not a negative number, as in `--max-model-len -1`.
_FLAG = re.compile(r"-[-A-Za-z]")


def split(flags: list[str], tritons: set[str]) -> tuple[list[str], list[str]]:
    """Triton's flags with their values, and the rest. Triton takes a flag's beginning for it."""
    for_triton: list[str] = []
    for_model: list[str] = []
    owner = for_model
    for word in flags:
        if _FLAG.match(word):
            name = word.partition("=")[0]
            owner = for_triton if any(flag.startswith(name) for flag in tritons) else for_model
        owner.append(word)
    return for_triton, for_model


def model_settings(model: str, flags: list[str]) -> dict[str, Any]:
    """What `model.json` would hold for `--model` and these flags. Call it before any thread."""
    settings: dict[str, Any] = {}
    if flags:
        # In a child, so that this process does not keep torch in memory while it serves.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
            settings = child.submit(parse, flags).result()
    folder = Path(model).expanduser()
    path = str(folder.resolve()) if folder.is_dir() else model
    return {"served_model_name": model} | settings | {"model": path}


def parse(flags: list[str]) -> dict[str, Any]:
    """vLLM's engine flags, and those of its server that are settings of ours. Imports vLLM."""
    from triton_stencil.compat.arguments import dropped_arguments
    from triton_stencil.compat.flags import engine_parser

    parser = engine_parser()
    for key in dropped_arguments():  # The load warns of them.
        parser.add_argument(f"--{key.replace('_', '-')}", nargs="?", const=True)
    parser.add_argument(f"--{KEY}", type=json.loads)
    parser.add_argument("--tool-call-parser")
    parser.add_argument("--chat-template", type=_template)
    parser.add_argument("--enable-auto-tool-choice", action="store_true")  # It always is.
    try:
        settings = vars(parser.parse_args(flags))
    except (OSError, ValueError, IndexError) as error:  # From `--config FILE`, or `--flag.key`.
        raise SetupError(f"vLLM cannot read its flags: {error}") from None
    settings.pop("enable_auto_tool_choice", None)
    own = settings.pop(KEY, {})
    if not isinstance(own, dict):
        raise SetupError(f"argument --{KEY}: must be a JSON object")
    own |= {k: settings.pop(k) for k in ("tool_call_parser", "chat_template") if k in settings}
    return settings | ({KEY: own} if own else {})


def _template(given: str) -> str:
    """As in vLLM, a Jinja template or the path of one."""
    if "{" in given:
        return given
    try:
        return Path(given).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise SetupError(f"argument --chat-template: {error}") from None
