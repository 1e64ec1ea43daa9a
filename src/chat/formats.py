"""Each family's templates for calls: vLLM's structural tags, and ours where it has none."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

from triton_stencil import compat
from triton_stencil.chat import markup, templates
from triton_stencil.chat.templates import (
    NAME,
    Format,
    arguments,
    constant,
    either,
    optional,
    sequence,
)
from triton_stencil.constraints.schema.notations import GEMMA, PYTHON
from triton_stencil.matching.vocabulary import Vocabulary

# The format for a model that has none that we can enforce: Hermes', which the most families share.
COMMON_PARSER = "hermes"


class CallFormat(NamedTuple):
    """One family's templates."""

    # Free text, calls, or both.
    auto: Format
    only_calls: Format
    # What stands before a constrained answer.
    header: Format | None = None


def call_format(parser: str, tokenizer: Any, vocabulary: Vocabulary) -> CallFormat | None:
    """None if the family's calls cannot be enforced."""
    if parser == "mistral" and not vocabulary.has(b"[ARGS]"):
        return _format("mistral before v11")
    return _format(parser) if compat.chat.tag_fits_tokenizer(parser, tokenizer) else None


def is_known(parser: str) -> bool:
    """Whether we, or this release of vLLM, can read the family's calls."""
    return parser in _OWN or compat.chat.has_tool_parser(parser)


def common_format() -> CallFormat:
    return CallFormat(templates.hermes_template(False), templates.hermes_template(True))


@cache
def _format(parser: str) -> CallFormat | None:
    build = _OWN.get(parser) or partial(_from_vllm, parser)
    auto, only_calls = build(False), build(True)
    own = markup.OWN_MARKUP.get(parser)
    header = either(*map(constant, own.headers)) if own and own.headers else None
    if header and own is markup.KIMI_K3:  # With thinking off, it is in the prompt.
        header = optional(header)
    return CallFormat(auto, only_calls, header) if auto and only_calls else None


def _from_vllm(parser: str, only_calls: bool) -> Format | None:
    blank = templates.as_tool(NAME, templates.BLANK_SCHEMA)
    format = compat.chat.tool_call_format(parser, blank, only_calls)
    template = format and templates.family_template(format, only_calls)
    # The line breaks after the thoughts are the matcher's to allow, or they would come twice.
    return template and templates.without_indent(template)


def _tag(begin: str, content: Format, end: str = "") -> Format:
    return {"type": "tag", "begin": begin, "content": content, "end": end}


def _listed(call: Format, separator: str) -> Format:
    listed = {"type": "tags_with_separator", "tags": [call], "separator": separator}
    return listed | {"at_least_one": True}


def _in_text(trigger: str, tag: Format, *excludes: str) -> Format:
    return {"type": "triggered_tags", "triggers": [trigger], "tags": [tag], "excludes": [*excludes]}


def _gemma(only_calls: bool) -> Format:
    call = _tag(f"<|tool_call>call:{NAME}", arguments(GEMMA), "<tool_call|>")
    # The model hands over with this token, which not every generation config makes a stop token.
    last = "<|tool_response>"
    in_text = _in_text("<|tool_call>", call, last, markup.GEMMA.start, markup.GEMMA.end)
    return sequence(_listed(call, "") if only_calls else in_text, optional(constant(last)))


def _lfm2(only_calls: bool) -> Format:
    calls = _listed(_tag(NAME, arguments(PYTHON)), ", ")
    block = _tag("<|tool_call_start|>[", calls, "]<|tool_call_end|>")
    return block if only_calls else _in_text("<|tool_call_start|>", block)


def _pythonic(only_calls: bool, start: str = "", end: str = "") -> Format:
    """A list of calls is the whole answer, so only text that begins like one is a call."""

    def calls(before: str) -> Format:
        first = either(sequence(constant(f"{before}[{NAME}"), arguments(PYTHON)))
        later = either(sequence(constant(f", {NAME}"), arguments(PYTHON)))
        return sequence(first, {"type": "star", "content": later}, constant("]"))

    ways = [calls("")]
    if start:
        ways.append(sequence(calls(start), optional(constant(end))))
    text = {"type": "answer", "pattern": r"(?!\n?\[[a-zA-Z0-9_.:-]+\()[\s\S]*"}
    return either(*ways) if only_calls else either(*ways, calls("\n"), text)


def _harmony(only_calls: bool) -> Format:
    """vLLM's tag lists twelve headers for each tool, which is slow to compile for many tools.

    A turn has one call at most, since `<|call|>` ends it.
    """
    channel = either(*(constant(f"<|channel|>{name}") for name in ("commentary", "analysis")))
    kind = either(*map(constant, (" <|constrain|>json", "<|constrain|>json", " json", "")))
    recipient, message = constant(f" to=functions.{NAME}"), constant("<|message|>")
    calls = [
        sequence(channel, either(sequence(recipient, kind, message, arguments()))),
        either(sequence(recipient, channel, kind, message, arguments())),
    ]
    if only_calls:
        return either(*calls)
    excludes = ["<|end|>", "<|start|>", "<|channel|>", "<|message|>"]
    header = either(*map(constant, markup.HARMONY.headers))
    final = sequence(
        header, {"type": "any_text", "excludes": excludes}, optional(constant("<|end|>"))
    )
    aside = sequence(
        constant(*markup.HARMONY.asides),
        {"type": "any_text", "excludes": excludes},
        constant("<|end|><|start|>assistant"),
    )
    return sequence(optional(aside), either(*calls, final))


def _mistral(only_calls: bool) -> Format:
    call = _tag(f"[TOOL_CALLS]{NAME}[ARGS]", arguments())
    return _listed(call, "") if only_calls else _in_text("[TOOL_CALLS]", call)


def _older_mistral(only_calls: bool) -> Format:
    ending = {"type": "regex", "pattern": r'(?:, "id": "[a-zA-Z0-9]{9}")?\}'}
    call = _tag(f'{{"name": "{NAME}", "arguments": ', sequence(arguments(), ending))
    opening = {"type": "regex", "pattern": r" ?\["}
    block = _tag("[TOOL_CALLS]", sequence(opening, _listed(call, ", ")), "]")
    return block if only_calls else _in_text("[TOOL_CALLS]", block)


_OWN: dict[str, Callable[[bool], Format]] = {
    COMMON_PARSER: templates.hermes_template,
    "gemma4": _gemma,
    "lfm2": _lfm2,
    "pythonic": _pythonic,
    "llama4_pythonic": partial(_pythonic, start="<|python_start|>", end="<|python_end|>"),
    "openai": _harmony,
    "mistral": _mistral,
    "mistral before v11": _older_mistral,
}
