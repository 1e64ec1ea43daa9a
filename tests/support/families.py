"""Today's model families without their weights: real chat templates, and vocabularies for them."""

import json
from base64 import b64encode
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from tempfile import NamedTemporaryFile

from support.server import MODEL

# The markup of all the families, as their own tokenizers have it: special, or only added.
SPECIAL = [
    *["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", '<|"|>', "<|tool_response>"],
    *["<|turn>", "<turn|>", "<|think|>", "<|tool_call_start|>", "<|tool_call_end|>"],
    *["<|start|>", "<|end|>", "<|channel|>", "<|message|>", "<|constrain|>", "<|call|>"],
    *["<|return|>", "<|python_tag|>", "<|python_start|>", "<|python_end|>", "<|eot_id|>"],
    *["<|assistant|>", "<|open|>", "<|close|>", "<|sep|>", "<｜end▁of▁sentence｜>", "｜DSML｜"],
]
ADDED = [
    *["<think>", "</think>", "<tool_call>", "</tool_call>", "<｜Assistant｜>"],
    *["<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>", "<｜tool▁sep｜>"],
    *[
        "<｜tool▁calls▁begin｜>",
        "<｜tool▁calls▁end｜>",
        "<｜tool▁call▁begin｜>",
        "<｜tool▁call▁end｜>",
    ],
    *["<|tool_calls_section_begin|>", "<|tool_calls_section_end|>", "<|tool_call_begin|>"],
    "<|tool_call_argument_begin|>",
]


def template(name):
    """Importing trl would need its training libraries."""
    return distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja").read_text()


def stand_in(**options):
    """SmolLM2's tokenizer with that markup, for the families whose own cannot be had."""
    from transformers import AddedToken, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL, **options)
    tokenizer.add_tokens([AddedToken(text, special=text in SPECIAL) for text in SPECIAL + ADDED])
    return tokenizer


@cache
def real_tokenizer(name):
    """That of "llama3", "llama4" or "gpt-oss", converted as their publishers convert it."""
    import tiktoken
    from llama_models.llama3.tokenizer import Tokenizer as Llama3
    from llama_models.llama4.tokenizer import Tokenizer as Llama4
    from openai_harmony import load_harmony_encoding
    from transformers import PreTrainedTokenizerFast
    from transformers.convert_slow_tokenizer import TikTokenConverter

    if name == "gpt-oss":
        harmony = load_harmony_encoding("HarmonyGptOss")
        ranks = {bytes(harmony._inner.decode_bytes([token])): token for token in range(199_998)}
        special = {harmony.decode([token]): token for token in range(199_998, 200_019)}
        encoding = tiktoken.Encoding(
            name, pat_str=Llama4.O200K_PATTERN, mergeable_ranks=ranks, special_tokens=special
        )
    else:
        encoding = (Llama3 if name == "llama3" else Llama4).get_instance().model
    eos = {"gpt-oss": "<|return|>", "llama3": "<|eot_id|>", "llama4": "<|eot|>"}[name]
    lines = (b"%b %d" % (b64encode(text), rank) for text, rank in encoding._mergeable_ranks.items())
    with NamedTemporaryFile() as file:
        Path(file.name).write_bytes(b"\n".join(lines))
        converter = TikTokenConverter(
            file.name, encoding._pat_str, extra_special_tokens=list(encoding._special_tokens)
        )
        converted = converter.converted()
    return PreTrainedTokenizerFast(tokenizer_object=converted, eos_token=eos, bos_token=eos)


def dummy_model(folder, tokenizer, config, stop_tokens=()):
    """Settings for dummy weights under that tokenizer."""
    tokenizer.save_pretrained(folder)
    stops = [tokenizer.eos_token_id, *tokenizer.convert_tokens_to_ids(list(stop_tokens))]
    (folder / "config.json").write_text(json.dumps(config | {"vocab_size": len(tokenizer)}))
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": stops}))
    return {"model": str(folder), "load_format": "dummy"}
