"""A request's text, token ids or messages, to the prompt that vLLM takes."""

import asyncio
import json
from functools import partial
from typing import Any

from triton_stencil import compat
from triton_stencil.errors import InvalidRequest
from triton_stencil.request.generation import GenerationRequest
from triton_stencil.request.images import decode_images
from triton_stencil.request.size import run_by_size

# A prompt that is to be counted or cut is tokenized whole, and this much takes about a second.
MAX_WHOLE_CHARACTERS = 1_000_000


async def render(
    llm: Any, request: GenerationRequest, chat: Any = None, template: str | None = None
) -> Any:
    """`chat` is vLLM's form of the messages, if there are any. Raises `InvalidRequest`."""
    sampling = request.sampling
    truncates = sampling.truncate_prompt_tokens is not None
    bounded = not (truncates or request.task)
    if not bounded:
        _check_size(llm, request)
    with compat.errors.refusals(request.prompt_field):
        if sampling.messages:
            prompt = await compat.chat.render_chat(llm, chat, template, bounded=bounded)
            if sampling.add_special_tokens:
                before, after = await _special_tokens(llm)
                prompt["prompt_token_ids"] = [*before, *prompt["prompt_token_ids"], *after]
        else:
            special = sampling.add_special_tokens is not False
            prompt = await compat.tokenizers.tokenize(
                llm, await _raw_prompt(llm, request), special, bounded=bounded
            )
        if truncates:
            tokens = await _truncated(llm, request, prompt["prompt_token_ids"])
            prompt = await compat.tokenizers.tokenize(llm, {"prompt_token_ids": tokens})
    return compat.frontend.with_cache_salt(prompt, sampling.cache_salt)


async def describe_tokens(llm: Any, request: GenerationRequest, tokens: list[int]) -> str:
    """The answer to a "tokenize" task, in the shape of vLLM's /tokenize."""
    tokenizer, context = compat.tokenizers.tokenizer_of(llm), llm.model_config.max_model_len

    def describe() -> str:
        names = tokenizer.convert_ids_to_tokens(tokens) if request.names_tokens else None
        return json.dumps(
            {"count": len(tokens), "max_model_len": context, "tokens": tokens, "token_strs": names}
        )

    return await run_by_size(tokens, describe)


async def detokenize(llm: Any, tokens: list[int]) -> str:
    tokenizer = compat.tokenizers.tokenizer_of(llm)
    decode = partial(tokenizer.decode, tokens, skip_special_tokens=False)
    return str(await run_by_size(tokens, decode))


def check_token_ids(llm: Any, tokens: list[int], field: str) -> None:
    """vLLM lets through an id that the tokenizer has and the model lacks, and its engine dies."""
    size = llm.model_config.get_vocab_size()
    for token in (min(tokens, default=0), max(tokens, default=0)):
        if not 0 <= token < size:
            raise InvalidRequest(
                f"{field}: token id {token} is out of vocabulary, which has {size:,} tokens; "
                "tokenize with this model's tokenizer"
            )


def _check_size(llm: Any, request: GenerationRequest) -> None:
    fitting = compat.tokenizers.CHARACTERS_PER_TOKEN * llm.model_config.max_model_len
    if request.characters > (limit := max(MAX_WHOLE_CHARACTERS, fitting)):
        raise InvalidRequest(
            f"{request.prompt_field}: a request to count or truncate may have {limit:,} "
            "characters; shorten it"
        )


async def _raw_prompt(llm: Any, request: GenerationRequest) -> dict[str, Any]:
    if isinstance(request.prompt, list):
        check_token_ids(llm, request.prompt, request.prompt_field)
        return {"prompt_token_ids": request.prompt}
    prompt: dict[str, Any] = {"prompt": request.prompt}
    if request.images:
        images = await asyncio.to_thread(decode_images, request.images, "image")
        prompt["multi_modal_data"] = {"image": images}
    return prompt


async def _truncated(llm: Any, request: GenerationRequest, tokens: list[int]) -> list[int]:
    sampling, context = request.sampling, llm.model_config.max_model_len
    size = sampling.truncate_prompt_tokens or 0
    if size > context:
        raise InvalidRequest(
            f"truncate_prompt_tokens: is over the model's context of {context:,}; lower it"
        )
    if size < 0:
        # Leave room for the answer, but never give up most of the context for it.
        size = context - (0 if request.embedding else min(sampling.max_tokens or 1, context // 2))
    if len(tokens) <= size:
        return tokens
    before: list[int] = []
    after: list[int] = []
    is_text = isinstance(request.prompt, str) and not sampling.messages
    if is_text and sampling.add_special_tokens is not False and not sampling.truncation_side:
        # As in vLLM, the tokenizer's own truncation keeps the tokens that it adds, such as BOS.
        before, after = await _special_tokens(llm)
    text = tokens[len(before) : len(tokens) - len(after)]
    room = max(0, size - len(before) - len(after))
    side = sampling.truncation_side or ("right" if request.embedding else "left")
    return [*before, *(text[:room] if side == "right" else text[len(text) - room :]), *after]


async def _special_tokens(llm: Any) -> tuple[list[int], list[int]]:
    """What the tokenizer puts before and after a text."""
    framed, bare = [
        (await compat.tokenizers.tokenize(llm, {"prompt": "a"}, special))["prompt_token_ids"]
        for special in (True, False)
    ]
    start = framed.index(bare[0])
    return framed[:start], framed[start + len(bare) :]
