"""Chat templates, and the parsers of thoughts and tool calls."""

import asyncio
import dataclasses
import inspect
from contextlib import suppress
from functools import cache, partial
from typing import Any

from pydantic import ValidationError

from triton_stencil.compat.errors import refusal_types, refusals
from triton_stencil.compat.lookup import find
from triton_stencil.compat.tokenizers import (
    is_mistral,
    refuse_if_far_too_long,
    texts_of,
    tokenize,
    tokenizer_of,
)
from triton_stencil.errors import InvalidRequest, SetupError
from triton_stencil.request.size import is_large, run_aside

# The `tokenizer_mode`s whose renderers ignore `continue_final_message`.
_ALWAYS_CLOSING = ("deepseek_v32", "deepseek_v4", "deepseek_v41")


@cache
def _chat_protocol() -> Any:
    return find(
        "vllm.entrypoints.openai.chat_completion.protocol", "vllm.entrypoints.openai.protocol"
    )


@cache
def _tool_parsers() -> Any:
    homes = ("vllm.tool_parsers", "vllm.entrypoints.openai.tool_parsers")
    return find(*(f"{home}:ToolParserManager" for home in homes))


def load_chat_support(tokenizer: Any) -> None:
    """Do at load the imports that take seconds, so that no request waits for them."""
    mistral_grammar_factory(tokenizer)
    _chat_protocol()
    _has_unified_parsers()
    has_tool_parser("hermes")
    _tag_builder()
    if "<|constrain|>" in getattr(tokenizer, "get_added_vocab", dict)() and _harmony():
        _harmony().get_encoding()
    refusal_types()


def chat_request(fields: dict[str, Any]) -> Any:
    """vLLM's `ChatCompletionRequest`. Raises `InvalidRequest` for what this release refuses."""
    with refusals():
        try:
            return _chat_protocol().ChatCompletionRequest(model="", **fields)
        except ValidationError as error:  # Releases differ, as in the values of `reasoning_effort`.
            first = error.errors()[0]
            field = first["loc"][0] if first["loc"] else "messages"
            raise InvalidRequest(f"{field}: {first['msg']}") from None


async def render_chat(llm: Any, request: Any, template: str | None, bounded: bool = True) -> Any:
    """The prompt that vLLM's own server would make of a chat request.

    A `bounded` prompt is refused if it does not fit the model's context.
    """
    mode, model_type = mode_and_type(llm.model_config)
    if model_type == "gpt_oss" and not template and _harmony():
        return await _render_harmony(llm, request, bounded)
    if mode not in _ALWAYS_CLOSING:
        return await _render(llm, request, template, bounded)
    _require_next_turn_or_continuation(request)
    prompt = await _render(llm, request, template, bounded)
    if not request.continue_final_message:
        return prompt
    tokens = _before_last(tokenizer_of(llm).eos_token_id, prompt["prompt_token_ids"])
    return prompt | {"prompt_token_ids": tokens}


async def _render(llm: Any, request: Any, template: str | None, bounded: bool) -> Any:
    tokenizer = tokenizer_of(llm)
    if is_mistral(tokenizer):
        module = inspect.getmodule(type(tokenizer))
        for prepare in ("maybe_serialize_tool_calls", "truncate_tool_call_ids"):
            getattr(module, prepare)(request)
    tools = [tool.model_dump() for tool in request.tools] if request.tools else None
    if not hasattr(llm, "renderer"):
        return await _render_chat_without_renderer(llm, request, template, tools, bounded)
    options = {"tools": tools, "tokenize": is_mistral(tokenizer)}
    if hasattr(llm.renderer, "resolve_chat_params"):
        params = dataclasses.replace(request.build_chat_params(), chat_template=template)
        params = llm.renderer.resolve_chat_params(params, template_kwargs=options)
    else:
        params = request.build_chat_params(template, "auto").with_defaults(options)
    limits = request.build_tok_params(llm.model_config)
    if not bounded:
        limits = dataclasses.replace(limits, max_total_tokens=None)
    _, (prompt,) = await llm.renderer.render_chat_async([request.messages], params, limits)
    return prompt


def mode_and_type(model_config: Any) -> tuple[str, str]:
    """The `tokenizer_mode` that vLLM has chosen, and the `model_type` of the model's config."""
    if model_config is None:
        return "", ""
    return str(model_config.tokenizer_mode), str(model_config.hf_config.model_type)


def _require_next_turn_or_continuation(request: Any) -> None:
    """For renderers that know neither option, and close every message."""
    continues = request.continue_final_message and request.messages[-1]["role"] == "assistant"
    if not (continues or request.add_generation_prompt):
        field = (
            "continue_final_message" if request.continue_final_message else "add_generation_prompt"
        )
        raise InvalidRequest(
            f"{field}: this model can only begin a turn or continue an assistant's; leave it out"
        )


def _before_last(closing: int, tokens: list[int]) -> list[int]:
    return tokens[: len(tokens) - 1 - tokens[::-1].index(closing)]


@cache
def _harmony() -> Any:
    """vLLM's Harmony renderer. Older releases keep it in their server, so Jinja does the job."""
    home = "vllm.entrypoints.openai.parser.harmony_utils"
    return find(f"{home}:build_harmony_preamble") and find(home)


async def _render_harmony(llm: Any, request: Any, bounded: bool) -> Any:
    harmony, tokenizer = _harmony(), tokenizer_of(llm)
    _require_next_turn_or_continuation(request)
    parts = [p for m in request.messages if isinstance(m["content"], list) for p in m["content"]]
    if any(part["type"] != "text" for part in parts):
        raise InvalidRequest("messages: this model takes no images; leave them out")

    def render() -> list[int]:
        if bounded:
            text = "".join(text for message in request.messages for text in texts_of(message))
            refuse_if_far_too_long(text, tokenizer.encode, llm.model_config.max_model_len)
        instructions, turns = harmony.extract_instructions_from_messages(request.messages)
        messages = harmony.build_harmony_preamble(
            instructions=instructions,
            tools=request.tools,
            reasoning_effort=request.reasoning_effort,
            with_custom_tools=bool(request.tools),
        )
        messages += harmony.parse_chat_inputs_to_harmony_messages(turns)
        return list(harmony.render_for_completion(messages))

    tokens = await (run_aside if is_large(request.messages) else asyncio.to_thread)(render)
    if request.continue_final_message and any(texts_of(request.messages[-1])):
        tokens = _before_last(tokenizer.convert_tokens_to_ids("<|end|>"), tokens)
    return await tokenize(llm, {"prompt_token_ids": tokens}, bounded=bounded)


async def _render_chat_without_renderer(
    llm: Any, request: Any, template: str | None, tools: Any, bounded: bool
) -> Any:
    """For vLLM 0.11 and 0.13, whose server calls these functions itself."""
    from vllm.entrypoints import chat_utils

    tokenizer, config = llm.tokenizer, llm.model_config
    format = chat_utils.resolve_chat_template_content_format(
        template, tools, "auto", tokenizer, model_config=config
    )
    parse = chat_utils.parse_chat_messages_futures
    extra = {"tokenizer": tokenizer} if "tokenizer" in inspect.signature(parse).parameters else {}
    conversation, media, _ = parse(request.messages, config, content_format=format, **extra)
    options = {"chat_template": template, "tools": tools, **(request.chat_template_kwargs or {})}
    options["continue_final_message"] = request.continue_final_message
    if is_mistral(tokenizer):
        apply = partial(chat_utils.apply_mistral_chat_template, tokenizer, request.messages)
    else:
        options = {"model_config": config, **options}
        options["add_generation_prompt"] = request.add_generation_prompt
        apply = partial(chat_utils.apply_hf_chat_template, tokenizer, conversation)
    rendered = await asyncio.to_thread(apply, **options)
    prompt = {"prompt" if isinstance(rendered, str) else "prompt_token_ids": rendered}
    if data := await media:
        prompt["multi_modal_data"] = data
    return await tokenize(llm, prompt, add_special_tokens=False, bounded=bounded)


def reasoning_markers(parser_name: str, tokenizer: Any) -> tuple[str, str]:
    """The start and end markers of a model's thoughts; empty if the parser uses none."""
    from vllm.reasoning import ReasoningParserManager

    try:
        parser_class = ReasoningParserManager.get_reasoning_parser(parser_name)
    except KeyError as error:
        raise SetupError(f"model.json: reasoning_parser: {error}") from None
    try:
        parser = parser_class(tokenizer, chat_template_kwargs={"thinking": True})
    except (RuntimeError, ValueError):  # The tokenizer lacks its markers.
        return "", ""
    start, end = (
        getattr(parser, f"reasoning_{side}_str", None) or getattr(parser, f"{side}_token", "")
        for side in ("start", "end")
    )
    return start, end


def has_tool_parser(name: str) -> bool:
    with suppress(KeyError):
        return bool(_tool_parsers().get_tool_parser(name))
    return False


@cache
def _has_unified_parsers() -> bool:
    """Whether this release parses calls through `vllm.parser`, not through a bare tool parser."""
    parse = find("vllm.parser.abstract_parser:DelegatingParser.parse_delta")
    return parse is not None and "finished" in inspect.signature(parse).parameters


def parse_tool_calls(
    name: str, tokenizer: Any, tools: list[dict[str, Any]], text: str
) -> tuple[str | None, list[Any]]:
    """The content and the calls that vLLM's parser finds in a whole answer."""
    request = chat_request({"messages": [], "tools": tools, "tool_choice": "auto"})
    if _has_unified_parsers():
        parser = _unified_parser(name)(tokenizer, request.tools)
    else:
        parser = _tool_parsers().get_tool_parser(name)(tokenizer)
    found = parser.extract_tool_calls(text, request)
    return found.content, found.tool_calls


@cache
def _unified_parser(name: str) -> Any:
    manager = find("vllm.parser:ParserManager")
    return manager.get_parser(tool_parser_name=name, enable_auto_tools=True)


def _tag_builder() -> Any:
    return find("vllm.tool_parsers.structural_tag_registry:get_model_structural_tag")


def tool_call_format(
    parser_name: str, tool: dict[str, Any], required: bool
) -> dict[str, Any] | None:
    """The structural tag format of this parser's calls, or None if vLLM has none for it."""
    build = _tag_builder()
    family = getattr(_tool_parsers().get_tool_parser(parser_name), "structural_tag_model", None)
    if build is None or family is None:
        return None
    typed = [_chat_protocol().ChatCompletionToolsParam(**tool)]
    try:
        tag = build(family, typed, "required" if required else "auto", reasoning=False)
    except ValueError:  # A parser may name a family that has no builder, as gpt-oss's does.
        return None
    return dict(tag.model_dump()["format"])


def tag_fits_tokenizer(parser_name: str, tokenizer: Any) -> bool:
    """Some Hunyuan checkpoints add a suffix to each marker, which the family's tag lacks."""
    return parser_name != "hy_v4" or "<arg_key>" in tokenizer.get_added_vocab()


def mistral_grammar_factory(tokenizer: Any) -> Any:
    """mistral_common's builder of tool-call grammars, or None if this tokenizer has none."""
    return tokenizer.grammar_factory if getattr(tokenizer, "supports_grammar", False) else None


def render_mistral_grammar(factory: Any, **options: Any) -> str:
    if "force_tool_names" in inspect.signature(factory.get_lark_from_jinja).parameters:
        options["force_tool_names"] = True
    return str(factory.get_lark_from_jinja(**options))
