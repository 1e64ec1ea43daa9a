"""vLLM's tokenizers, as vocabularies."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any

from triton_stencil.compat.lookup import find
from triton_stencil.constraints.vocabulary import TokenTable, Vocabulary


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
        keep = find("mistral_common.tokens.tokenizers.base:SpecialTokenPolicy").KEEP
        tokens = [tokenizer.tokenizer.id_to_byte_piece(t, keep) for t in range(len(tokenizer))]

    def encode(text: str) -> list[int]:
        # After a line break, since SentencePiece puts a space at the start of a text.
        start, whole = (tokenizer.encode(t, add_special_tokens=False) for t in ("\n", "\n" + text))
        return list(whole[len(start) :])

    special = [*tokenizer.all_special_ids, *range(len(tokens), size)]
    tokens += [b"<unused>"] * (size - len(tokens))
    return Vocabulary.from_table(TokenTable(tokens, special, tokenizer.eos_token_id, encode=encode))
