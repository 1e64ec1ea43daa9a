"""Parameters of other servers that would change an answer, and that Stencil does not serve."""

from collections.abc import Mapping
from typing import Any

# Each key with the values that ask for nothing, which are accepted.
Unsupported = Mapping[str, tuple[Any, ...]]

_OF_OPENAI: Unsupported = {
    "audio": (),
    "background": (False,),
    "context_management": ([],),
    "conversation": (),
    "function_call": ("none",),
    "functions": ([],),
    "modalities": (["text"],),
    "moderation": (),
    "previous_response_id": ("",),
    "suffix": ("",),
    "web_search_options": (),
}
_OF_VLLM: Unsupported = {
    "chat_template": ("",),
    "detokenize": (True,),
    "documents": ([],),
    "early_stopping": (False,),
    "ec_transfer_params": ({},),
    "enable_response_messages": (False,),
    "extra_args": ({},),
    "flat_logprobs": (False,),
    "kv_transfer_params": ({},),
    "length_penalty": (1,),
    "logits_processors": ([],),
    "logprob_token_ids": ([],),
    "media_io_kwargs": ({},),
    "mm_payload": ("tensors",),
    "mm_processor_kwargs": ({},),
    "previous_input_messages": ([],),
    "prompt_embeds": ([],),
    "prompt_logprob_start": (0,),
    "prompt_logprob_token_ids": ([],),
    "return_mm_kwargs": (False, True),
    "return_token_offsets": (False,),
    "return_weight_versions": (False,),
    "routed_experts_prompt_start": (0,),
    "skip_reading_prefix_cache": (False,),
    "trace_decode_token_ids": ([],),
    "use_beam_search": (False,),
    "vllm_xargs": ({},),
    "watermarking": (False,),
}
# Samplers and budgets of llama.cpp, SGLang, TGI, Ollama and hosted APIs.
_OF_OTHERS: Unsupported = {
    "do_sample": (True,),
    "dry_multiplier": (0,),
    "dynatemp_range": (0,),
    "mirostat": (0,),
    "mirostat_mode": (0,),
    "no_repeat_ngram_size": (0,),
    "num_beams": (1,),
    "tfs_z": (1,),
    "thinking_budget": (-1,),
    "top_a": (0,),
    "typical_p": (1,),
    "xtc_probability": (0,),
}
# Other names for what is served, with the remedy.
_RESPELLED = {
    "send tools and tool_choice": ("functions", "function_call"),
    "send structured_outputs": (
        *("choice", "choices", "ebnf", "format", "json", "json_mode", "json_object", "json_schema"),
        *("output_config", "output_format", "regex", "schema", "structural_tag"),
    ),
    "send max_tokens": (
        *("max_length", "max_new_tokens", "max_tokens_to_sample", "n_predict", "num_predict"),
    ),
    "send min_tokens": ("min_new_tokens",),
    "send repetition_penalty": ("repeat_penalty",),
    "send thinking_token_budget": ("thinking_budget",),
    "send seed": ("random_seed",),
    "send stop": ("stop_sequences",),
    "send temperature": ("temp",),
    "send a system message": ("system", "system_prompt"),
    "send reasoning_effort, or chat_template_kwargs": ("enable_thinking", "think", "thinking"),
    "send its members in its place": (
        *("extra_body", "generation_config", "model_kwargs", "nvext", "options"),
        "sampling_params",
    ),
}
_REMEDIES = {key: remedy for remedy, keys in _RESPELLED.items() for key in keys}
UNSUPPORTED: Unsupported = {
    **dict.fromkeys(_REMEDIES, ({}, [], "")),
    **_OF_OPENAI,
    **_OF_VLLM,
    **_OF_OTHERS,
}


def refusal(key: str, value: Any, table: Unsupported = UNSUPPORTED) -> str | None:
    """What to tell a client that sent one of the table's keys. None if it asks for nothing."""
    if value is None or value in table[key]:
        return None
    return f"'{key}' is not supported by this server; {_REMEDIES.get(key, 'leave it out')}"
