"""Every difference between vLLM releases, found by looking at the API."""

import asyncio
import dataclasses
import inspect
import pkgutil
from contextlib import suppress
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import vllm

from triton_stencil.constraints.vocabulary import TokenTable, Vocabulary
from triton_stencil.errors import SetupError


def _find(*names: str) -> Any:
    """The first of these that this release has, or None. Each is "module:attribute"."""
    for name in names:
        with suppress(ImportError, AttributeError):
            return pkgutil.resolve_name(name)
    return None


NewRequestData = _find("vllm.v1.core.sched.output:NewRequestData")
if not (NewRequestData and _find("vllm.sampling_params:StructuredOutputsParams")):
    raise SetupError(f"vLLM {vllm.__version__} is too old for Stencil; use 0.11 or later")


def resolve_class(name: str) -> Any:
    return pkgutil.resolve_name(":".join(name.rsplit(".", 1)))


# Requests.


def _input_processor(llm: Any) -> Any:
    return getattr(llm, "input_processor", None) or llm.processor


def skip_constraint_validation(llm: Any) -> None:
    """vLLM would compile each constraint again on the event loop, and pick its own engine."""
    processor = _input_processor(llm)
    if hasattr(processor, "_validate_structured_output"):
        processor._validate_structured_output = lambda params: None
    else:
        processor.structured_outputs_config = None


def top_k_ends_engine(llm: Any) -> bool:
    """Model Runner V1's CPU kernels for speculative decoding misread it."""
    from vllm.platforms import current_platform

    return llm.vllm_config.speculative_config is not None and current_platform.is_cpu()


def is_model_runner_v2(llm: Any) -> bool:
    return bool(getattr(llm.vllm_config, "use_v2_model_runner", not _has_model_runner_v1()))


@cache
def _has_model_runner_v1() -> bool:
    return find_spec("vllm.v1.worker.gpu_model_runner") is not None


def skip_copying(params: Any) -> None:
    """For parameters that serve one request only, which vLLM would deep-copy."""
    if hasattr(params, "skip_clone"):
        params.skip_clone = True


def tokenizer_of(llm: Any) -> Any:
    return llm.renderer.tokenizer if hasattr(llm, "renderer") else llm.tokenizer


async def tokenize(llm: Any, prompt: dict[str, Any], add_special_tokens: bool = True) -> Any:
    """Return what `generate` takes as a prompt, with its `prompt_token_ids`."""
    if hasattr(llm, "renderer"):
        return (await llm.renderer.render_cmpl_async([prompt]))[0]
    if "prompt" not in prompt:
        return prompt
    encode = partial(llm.tokenizer.encode, add_special_tokens=add_special_tokens)
    others = {key: value for key, value in prompt.items() if key != "prompt"}
    return {**others, "prompt_token_ids": await asyncio.to_thread(encode, prompt["prompt"])}


@cache
def client_errors() -> tuple[type[Exception], ...]:
    """What vLLM raises when a request is at fault."""
    return (ValueError, _find("vllm.exceptions:VLLMClientError") or ValueError)


@cache
def prompt_errors() -> tuple[type[Exception], ...]:
    """What it raises for a prompt, and what chat templates raise for a conversation."""
    others = ("jinja2:TemplateError", "mistral_common.exceptions:MistralCommonException")
    return (*client_errors(), *filter(None, map(_find, others)))


@cache
def overload_errors() -> tuple[type[Exception], ...]:
    return tuple(filter(None, [_find("vllm.exceptions:GracefulHTTPError")]))


# Tokenizers.


def is_mistral(tokenizer: Any) -> bool:
    return hasattr(tokenizer, "is_tekken")


def vocabulary_of(tokenizer: Any, model_config: Any) -> Vocabulary:
    import llguidance.hf
    import xgrammar

    size = max(model_config.get_vocab_size(), len(tokenizer))
    if not is_mistral(tokenizer):
        with suppress(ValueError):  # It reads only Hugging Face's fast tokenizers.
            return Vocabulary(llguidance.hf.from_tokenizer(tokenizer, size))
        tokens = xgrammar.TokenizerInfo.from_huggingface(tokenizer).decoded_vocab
    elif not tokenizer.is_tekken:
        tokens = xgrammar.TokenizerInfo(
            tokenizer.vocab, xgrammar.VocabType.BYTE_FALLBACK
        ).decoded_vocab
    elif hasattr(type(tokenizer), "llg_tokenizer") and len(tokenizer) == size:
        vocabulary = Vocabulary(tokenizer.llg_tokenizer)
        for token in tokenizer.all_special_ids:  # There "[ARGS]" is renamed "<ARGS>".
            vocabulary.tokens[token] = tokenizer.tokenizer.id_to_piece(token).encode()
        return vocabulary
    else:
        keep = _find("mistral_common.tokens.tokenizers.base:SpecialTokenPolicy").KEEP
        tokens = [tokenizer.tokenizer.id_to_byte_piece(t, keep) for t in range(len(tokenizer))]

    def encode(text: str) -> list[int]:
        # After a line break, since SentencePiece puts a space at the start of a text.
        start, whole = (tokenizer.encode(t, add_special_tokens=False) for t in ("\n", "\n" + text))
        return list(whole[len(start) :])

    special = [*tokenizer.all_special_ids, *range(len(tokens), size)]
    tokens += [b"<unused>"] * (size - len(tokens))
    return Vocabulary.from_table(TokenTable(tokens, special, tokenizer.eos_token_id, encode=encode))


# Chat.


@cache
def _chat_protocol() -> Any:
    return _find(
        "vllm.entrypoints.openai.chat_completion.protocol", "vllm.entrypoints.openai.protocol"
    )


@cache
def _tool_parsers() -> Any:
    homes = ("vllm.tool_parsers", "vllm.entrypoints.openai.tool_parsers")
    return _find(*(f"{home}:ToolParserManager" for home in homes))


def load_chat_support(tokenizer: Any) -> None:
    """These take seconds the first time, which no request should wait for."""
    mistral_grammar_factory(tokenizer)
    _chat_protocol()
    can_stream_tool_calls()
    has_tool_parser("hermes")
    prompt_errors()


def chat_request(fields: dict[str, Any]) -> Any:
    return _chat_protocol().ChatCompletionRequest(model="", **fields)


async def render_chat(llm: Any, request: Any, template: str | None) -> Any:
    """The prompt that vLLM's own server would make of a chat request."""
    tokenizer = tokenizer_of(llm)
    if is_mistral(tokenizer):
        module = inspect.getmodule(type(tokenizer))
        for prepare in ("maybe_serialize_tool_calls", "truncate_tool_call_ids"):
            getattr(module, prepare)(request)
    tools = [tool.model_dump() for tool in request.tools] if request.tools else None
    if not hasattr(llm, "renderer"):
        return await _render_chat_without_renderer(llm, request, template, tools)
    options = {"tools": tools, "tokenize": is_mistral(tokenizer)}
    if hasattr(llm.renderer, "resolve_chat_params"):
        params = dataclasses.replace(request.build_chat_params(), chat_template=template)
        params = llm.renderer.resolve_chat_params(params, template_kwargs=options)
    else:
        params = request.build_chat_params(template, "auto").with_defaults(options)
    limits = request.build_tok_params(llm.model_config)
    _, (prompt,) = await llm.renderer.render_chat_async([request.messages], params, limits)
    return prompt


async def _render_chat_without_renderer(
    llm: Any, request: Any, template: str | None, tools: Any
) -> Any:
    from vllm.entrypoints import chat_utils

    tokenizer, config = llm.tokenizer, llm.model_config
    format = chat_utils.resolve_chat_template_content_format(
        template, tools, "auto", tokenizer, model_config=config
    )
    parse = chat_utils.parse_chat_messages_futures
    extra = {"tokenizer": tokenizer} if "tokenizer" in inspect.signature(parse).parameters else {}
    conversation, media, _ = parse(request.messages, config, content_format=format, **extra)
    options = {"chat_template": template, "tools": tools, **(request.chat_template_kwargs or {})}
    if is_mistral(tokenizer):
        apply = partial(chat_utils.apply_mistral_chat_template, tokenizer, request.messages)
    else:
        options = {"add_generation_prompt": True, "model_config": config, **options}
        apply = partial(chat_utils.apply_hf_chat_template, tokenizer, conversation)
    rendered = await asyncio.to_thread(apply, **options)
    prompt = {"prompt" if isinstance(rendered, str) else "prompt_token_ids": rendered}
    if data := await media:
        prompt["multi_modal_data"] = data
    return await tokenize(llm, prompt, add_special_tokens=False)


def reasoning_markers(parser_name: str, tokenizer: Any) -> tuple[str, str]:
    """The texts around a model's thoughts; empty where the parser does not work that way."""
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
def can_stream_tool_calls() -> bool:
    parse = _find("vllm.parser.abstract_parser:DelegatingParser.parse_delta")
    return parse is not None and "finished" in inspect.signature(parse).parameters


def tool_parser(name: str, tokenizer: Any, request: Any) -> Any:
    """A parser for one answer."""
    if name == "hermes":  # It complains of Mistral's tokenizer, though it has no use for it.
        tokenizer = getattr(tokenizer, "transformers_tokenizer", tokenizer)
    if not can_stream_tool_calls():
        return _tool_parsers().get_tool_parser(name)(tokenizer)
    return _unified_parser(name)(tokenizer, request.tools)


@cache
def _unified_parser(name: str) -> Any:
    manager = _find("vllm.parser:ParserManager")
    return manager.get_parser(tool_parser_name=name, enable_auto_tools=True)


def whole_tool_calls(parser: Any, text: str, request: Any) -> tuple[str | None, list[Any]]:
    found = parser.extract_tool_calls(text, request)
    return found.content, found.tool_calls


def tool_call_format(
    parser_name: str, tools: list[dict[str, Any]], required: bool
) -> dict[str, Any] | None:
    """The family's calls as the format of a structural tag, where vLLM or xgrammar knows it."""
    build = _find("vllm.tool_parsers.structural_tag_registry:get_model_structural_tag")
    family = getattr(_tool_parsers().get_tool_parser(parser_name), "structural_tag_model", None)
    if build is None or family is None:
        return None
    typed = [_chat_protocol().ChatCompletionToolsParam(**tool) for tool in tools]
    tag = build(family, typed, "required" if required else "auto", reasoning=False)
    return dict(tag.model_dump()["format"])


def mistral_grammar_factory(tokenizer: Any) -> Any:
    """vLLM keeps one with each tokenizer that supports it; otherwise None."""
    return tokenizer.grammar_factory if getattr(tokenizer, "supports_grammar", False) else None


def render_mistral_grammar(factory: Any, **options: Any) -> str:
    if "force_tool_names" in inspect.signature(factory.get_lark_from_jinja).parameters:
        options["force_tool_names"] = True
    return str(factory.get_lark_from_jinja(**options))


# In the engine's processes.


def clear_token_rules(params: Any) -> None:
    params.stop_token_ids, params.min_tokens, params.allowed_token_ids = [], 0, None
    params.bad_words, params._bad_words_token_ids = [], None
    if hasattr(params, "_stop_token_ids_set"):
        params._stop_token_ids_set = frozenset()


def is_model_runner_v1(runner: Any) -> bool:
    return hasattr(runner, "_update_states")


def is_plain_cpu_decoder(runner: Any) -> bool:
    """Whether the model is laid out as Llama is, whole and unchanged, and only sampled from."""
    config = runner.vllm_config
    families = ("Llama", "Mistral", "Qwen2", "Qwen3")
    return (
        is_model_runner_v1(runner)
        and runner.device.type == "cpu"
        and type(runner.model).__name__ in (f"{family}ForCausalLM" for family in families)
        and config.model_config.runner_type == "generate"
        and config.parallel_config.world_size == 1
        and not (config.quant_config or config.lora_config or config.speculative_config)
    )


def can_resend_requests(scheduler: Any) -> bool:
    """Whether the scheduler has all that jump-forward builds on."""
    needs = ("_make_cached_request_data", "_free_request", "max_model_len", "finished_req_ids")
    limits = ("max_num_scheduled_tokens", "max_num_running_reqs", "num_lookahead_tokens")
    of_cache = ("allocate_slots", "get_blocks", "get_block_ids")
    return (
        "prefill_token_ids" in _new_request_options()
        and all(hasattr(scheduler, name) for name in needs + limits)
        and all(hasattr(scheduler.kv_cache_manager, name) for name in of_cache)
    )


@cache
def _new_request_options() -> frozenset[str]:
    return frozenset(inspect.signature(NewRequestData.from_request).parameters)


def as_new_request(scheduler: Any, request: Any) -> Any:
    """All that a worker needs to carry on from the request's present state."""
    blocks = scheduler.kv_cache_manager.get_block_ids(request.request_id)
    options = {}
    if "uses_mrope" in _new_request_options():
        options["uses_mrope"] = scheduler.model_uses_mrope
    return NewRequestData.from_request(request, blocks, request.all_token_ids[:], **options)


def is_plain_attention(kv_cache_config: Any) -> bool:
    """Whether a request's whole state is the KV of its tokens."""
    plain = ("FullAttention", "MLAAttention", "SlidingWindow", "ChunkedLocalAttention")
    kinds = []
    for group in kv_cache_config.kv_cache_groups:
        if hasattr(group, "manager_cls"):
            kinds.append(group.manager_cls.__name__.removesuffix("Manager"))
        else:
            specs = getattr(group.kv_cache_spec, "kv_cache_specs", {"": group.kv_cache_spec})
            kinds += [type(spec).__name__.removesuffix("Spec") for spec in specs.values()]
    return bool(kinds) and all(kind in plain for kind in kinds)


def reads_within_a_step(config: Any, kv_cache_config: Any) -> bool:
    """Whether each row of a step sees the KV that the step's other rows write."""
    managers = (getattr(g, "manager_config", None) for g in kv_cache_config.kv_cache_groups)
    params = (getattr(manager, "params", None) for manager in managers)
    return not (
        getattr(config.parallel_config, "use_ubatching", False)
        or not all(getattr(p, "same_step_hits", True) for p in params)
        # Releases before 0.36 have no such flag for it.
        or any(name.startswith("Inkling") for name in config.model_config.architectures)
    )


def shares_images_once(config: Any) -> bool:
    """Whether an image may be gone from the workers' cache once its request has been sent."""
    media = config.model_config.multimodal_config
    return getattr(media, "mm_processor_cache_type", None) == "shm"


def is_diffusion(config: Any) -> bool:
    return bool(getattr(config.model_config, "is_diffusion", False))


def zeroes_new_blocks(scheduler: Any) -> bool:
    return bool(getattr(scheduler, "needs_kv_cache_zeroing", False))


def is_stale(request: Any) -> bool:
    """Whether a step is in flight that a preemption or a jump has overtaken."""
    return bool(getattr(request, "num_stale_output_tokens", 0))


def can_drop_steps_in_flight(request: Any) -> bool:
    return not request.num_output_placeholders or hasattr(request, "drop_stale_output")


def drop_steps_in_flight(request: Any) -> None:
    if request.num_output_placeholders:
        request.drop_stale_output = True
        request.num_stale_output_tokens = request.num_in_flight_tokens
        request.num_output_placeholders = request.num_output_placeholder_steps = 0


def can_pause_requests(scheduler: Any) -> bool:
    """Whether the scheduler heeds a request's `next_decode_eligible_step`."""
    return hasattr(scheduler, "current_step")


def with_more_masks(masks: Any, request_ids: list[str], rows: list[Any]) -> Any:
    changes = {
        "structured_output_request_ids": masks.structured_output_request_ids + request_ids,
        "grammar_bitmask": np.vstack([masks.grammar_bitmask, *rows]),
    }
    if getattr(masks, "num_acceptable_drafts", None) is not None:
        changes["num_acceptable_drafts"] = masks.num_acceptable_drafts + [0] * len(rows)
    return dataclasses.replace(masks, **changes)
