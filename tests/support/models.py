"""Small models, made on the spot, for what SmolLM2 alone cannot show."""

import json
import shutil
from importlib.resources import files
from pathlib import Path

from huggingface_hub import snapshot_download

from support.server import GPU_SHARE, MODEL

TINY = {
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "max_position_embeddings": 4096,
    "tie_word_embeddings": True,
    "torch_dtype": "float32",
}
# What `random_model` needs for each kind of recurrent layer. A state must fit in the memory of one
# block of attention, or vLLM makes the blocks longer.
HYBRIDS = {
    "granitemoehybrid": {
        "layer_types": ["mamba", "attention", "mamba"],
        "mamba_n_heads": 16,
        "mamba_d_head": 32,
        "mamba_d_state": 16,
        "mamba_chunk_size": 32,
        "num_local_experts": 0,
        "shared_intermediate_size": 256,
        "position_embedding_type": "nope",
    },
    "lfm2": {
        "layer_types": ["conv", "full_attention", "conv"],
        # vLLM reads these two sizes, which published models have and Transformers leaves out.
        "conv_dim": 256,
        "block_dim": 256,
        # With more heads, stock vLLM is wrong on a CPU: see `runner_v1.rotate_each_head`.
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "head_dim": 256,
    },
    "qwen3_5_text": {
        "layer_types": ["linear_attention", "full_attention", "linear_attention"],
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 1,
    },
}
THINK, END_THINK = 3, 4
THINKING_TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool | tojson }}\n{% endfor %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n{% if enable_thinking is false %}<think>\n\n</think>\n\n"
    "{% elif open %}<think>\n{% endif %}"
)


def smol_files():
    return Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"]))


def tiny_llama(folder, thinks=False, extra_token="<file_sep>"):
    """Dummy weights under SmolLM2's tokenizer; `thinks` renames two of its tokens to markers."""
    folder.mkdir()
    source = smol_files()
    for name in ("tokenizer.json", "tokenizer_config.json"):
        text = (source / name).read_text().replace("<file_sep>", extra_token)
        if thinks:
            text = text.replace("<repo_name>", "<think>").replace("<reponame>", "</think>")
        content = json.loads(text)
        if thinks and "chat_template" in content:
            content["chat_template"] = THINKING_TEMPLATE
        (folder / name).write_text(json.dumps(content))
    config = json.loads((source / "config.json").read_text()) | TINY
    config.pop("head_dim", None)
    (folder / "config.json").write_text(json.dumps(config))
    return {"model": str(folder), "load_format": "dummy"} | GPU_SHARE


def random_model(folder, family, **options):
    """Unlike dummy weights, these are large enough for the logits to depend on the text."""
    import transformers

    transformers.set_seed(0)
    sizes = TINY | {"vocab_size": 49152, "head_dim": 64, "initializer_range": 0.2}
    sizes |= {"tie_word_embeddings": False}
    if family in HYBRIDS:
        sizes |= HYBRIDS[family] | {"num_hidden_layers": 3}
    config = transformers.AutoConfig.for_model(family, **sizes | options, eos_token_id=2)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, weights in model.named_parameters():
        if name.endswith("A_log"):  # As initialised, a state forgets a token within a step or two.
            weights.data.fill_(-3)
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder)
    return folder


def tiny_mistral(folder, version):
    """Dummy weights under a Tekken tokenizer of that version, or under SentencePiece for None."""
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    folder.mkdir()
    data = files("mistral_common") / "data"
    if version is None:
        shutil.copy(
            data / "mistral_instruct_tokenizer_240323.model.v3", folder / "tokenizer.model.v3"
        )
    else:
        tekken = json.loads((data / "tekken_240718.json").read_text())
        if version != "v3":
            names = [token["token_str"] for token in Tekkenizer.DEPRECATED_SPECIAL_TOKENS]
            names += ["[ARGS]", "[CALL_ID]", "[THINK]", "[/THINK]"]
            tekken["config"]["version"] = version
            tekken["special_tokens"] = [
                {"rank": rank, "token_str": name, "is_control": True}
                for rank, name in enumerate(names)
            ]
        (folder / "tekken.json").write_text(json.dumps(tekken))
    config = {"architectures": ["MistralForCausalLM"], "model_type": "mistral", **TINY}
    config |= {"vocab_size": 131072 if version else 32768, "sliding_window": None}
    (folder / "config.json").write_text(json.dumps(config))
    return {"model": str(folder), "load_format": "dummy", "tokenizer_mode": "mistral"} | GPU_SHARE


def lora_adapter(folder):
    """Random, and strong enough to change SmolLM2-135M's greedy text."""
    import torch
    from safetensors.torch import save_file

    folder.mkdir()
    generator = torch.Generator().manual_seed(0)
    config = json.loads((smol_files() / "config.json").read_text())
    size, rank = config["hidden_size"], 8
    weights = {
        f"base_model.model.model.layers.{layer}.self_attn.o_proj.lora_{half}.weight": 0.1
        * torch.randn(shape, generator=generator)
        for layer in range(config["num_hidden_layers"])
        for half, shape in (("A", (rank, size)), ("B", (size, rank)))
    }
    save_file(weights, folder / "adapter_model.safetensors")
    settings = {"peft_type": "LORA", "r": rank, "lora_alpha": 32, "target_modules": ["o_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    return str(folder)
