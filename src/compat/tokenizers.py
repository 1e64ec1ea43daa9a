"""vLLM's tokenizers: tokenizing prompts off the event loop, and reading the vocabulary."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from triton_stencil.compat.errors import PromptTooLong, is_refusal
from triton_stencil.compat.lookup import find
from triton_stencil.matching.vocabulary import TokenTable, Vocabulary
from triton_stencil.request.size import LARGE_CHARACTERS, is_large, run_aside

# Real text averages fewer. A prompt under this many characters per token of context might fit,
# so it is tokenized whole.
CHARACTERS_PER_TOKEN = 6
# An upper bound on the tokens that cutting a text in two adds to its count.
TOKENS_PER_CUT = 256


def tokenizer_of(llm: Any) -> Any:
    return llm.renderer.tokenizer if hasattr(llm, "renderer") else llm.tokenizer


async def tokenize(
    llm: Any, prompt: dict[str, Any], add_special_tokens: bool = True, bounded: bool = True
) -> Any:
    """Return what `generate` takes as a prompt, with its `prompt_token_ids`.

    A `bounded` prompt is refused if it does not fit the model's context.
    """
    if hasattr(llm, "renderer"):
        params = llm.renderer.default_cmpl_tok_params
        if not add_special_tokens:
            params = replace(params, add_special_tokens=False)
        if not bounded:
            params = replace(params, max_total_tokens=None)
        return (await llm.renderer.render_cmpl_async([prompt], params))[0]
    if "prompt" not in prompt:
        return prompt
    encode = partial(llm.tokenizer.encode, add_special_tokens=add_special_tokens)
    others = {key: value for key, value in prompt.items() if key != "prompt"}

    def encode_if_it_can_fit() -> Any:
        if bounded:
            refuse_if_far_too_long(prompt["prompt"], encode, llm.model_config.max_model_len)
        return encode(prompt["prompt"])

    run = run_aside if is_large(prompt["prompt"]) else asyncio.to_thread
    return {**others, "prompt_token_ids": await run(encode_if_it_can_fit)}


def render_large_prompts_aside(llm: Any) -> None:
    """Keep large prompts off the event loop, and out of the one thread that small ones share."""
    renderer, context = llm.renderer, llm.model_config.max_model_len
    render_small, tokenize_small = renderer.render_messages_async, renderer.tokenize_prompts_async

    def render_large(messages: list[Any], params: Any) -> Any:
        if is_mistral(renderer.tokenizer):  # Mistral's tokenizers tokenize as they render.
            text = "".join(text for message in messages for text in texts_of(message))
            refuse_if_far_too_long(text, renderer.tokenizer.encode, context)
        return renderer.render_messages(messages, params)

    def tokenize_large(prompts: list[Any], params: Any) -> Any:
        def encode(text: str) -> Any:
            return renderer.tokenize_prompts([{"prompt": text}], params)[0]["prompt_token_ids"]

        for prompt in prompts:
            if "prompt_token_ids" not in prompt and params.max_total_tokens is not None:
                refuse_if_far_too_long(prompt.get("prompt", ""), encode, context)
        return renderer.tokenize_prompts(prompts, params)

    async def render(messages: list[Any], params: Any) -> Any:
        if is_large([messages, params.chat_template_kwargs]):
            return await run_aside(partial(render_large, messages, params))
        return await render_small(messages, params)

    async def tokenize(prompts: list[Any], params: Any) -> Any:
        if is_large(prompts):
            return await run_aside(partial(tokenize_large, prompts, params))
        return await tokenize_small(prompts, params)

    renderer.render_messages_async, renderer.tokenize_prompts_async = render, tokenize


def texts_of(message: dict[str, Any]) -> list[str]:
    content = message.get("content")
    if isinstance(content, list):
        return [part.get("text", "") for part in content]
    return [content] if isinstance(content, str) else []


def refuse_if_far_too_long(text: str, encode: Callable[[str], Any], context: int) -> None:
    """Count a very long text's tokens a piece at a time, and only until the context is full."""
    if len(text) <= max(LARGE_CHARACTERS, CHARACTERS_PER_TOKEN * context):
        return
    at_least = 0
    for start in range(0, len(text), LARGE_CHARACTERS):
        try:
            at_least += len(encode(text[start : start + LARGE_CHARACTERS])) - TOKENS_PER_CUT
        except Exception as error:
            if not is_refusal(error):
                raise
            # This piece alone is too long. vLLM's message would give its length, not the prompt's.
            at_least = context + 1
        if at_least > context:
            raise PromptTooLong(
                f"this model's maximum context length is {context} tokens, and the prompt's "
                f"{len(text):,} characters make more; shorten it"
            )


def is_mistral(tokenizer: Any) -> bool:
    return hasattr(tokenizer, "is_tekken")


def vocabulary_of(tokenizer: Any, model_config: Any) -> Vocabulary:
    """The bytes of each token, padded to the width of the model's logits. Blocks."""
    import llguidance.hf
    import xgrammar

    size = max(model_config.get_vocab_size(), len(tokenizer))
    if not is_mistral(tokenizer):
        with suppress(ValueError):  # llguidance reads only Hugging Face's fast tokenizers.
            added = [
                id for id, token in tokenizer.added_tokens_decoder.items() if not token.special
            ]
            return Vocabulary(llguidance.hf.from_tokenizer(tokenizer, size), added)
        tokens = xgrammar.TokenizerInfo.from_huggingface(tokenizer).decoded_vocab
    elif not tokenizer.is_tekken:
        tokens = xgrammar.TokenizerInfo(
            tokenizer.vocab, xgrammar.VocabType.BYTE_FALLBACK
        ).decoded_vocab
    elif hasattr(type(tokenizer), "llg_tokenizer") and len(tokenizer) == size:
        vocabulary = Vocabulary(tokenizer.llg_tokenizer)
        for token in tokenizer.all_special_ids:  # `llg_tokenizer` renames "[ARGS]" to "<ARGS>".
            vocabulary.tokens[token] = tokenizer.tokenizer.id_to_piece(token).encode()
        return vocabulary
    else:
        keep = find("mistral_common.tokens.tokenizers.base:SpecialTokenPolicy").KEEP
        tokens = [tokenizer.tokenizer.id_to_byte_piece(t, keep) for t in range(len(tokenizer))]

    def encode(text: str) -> list[int]:
        # SentencePiece adds a space at the start of a text, so encode it after a line break.
        start, whole = (tokenizer.encode(t, add_special_tokens=False) for t in ("\n", "\n" + text))
        return list(whole[len(start) :])

    special = [*tokenizer.all_special_ids, *range(len(tokens), size)]
    tokens += [b"<unused>"] * (size - len(tokens))
    return Vocabulary.from_table(TokenTable(tokens, special, tokenizer.eos_token_id, encode=encode))
