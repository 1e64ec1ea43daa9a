"""Models with recurrent layers, through Triton. Their weights are random."""

import json

import jsonschema
import pytest
import transformers

from support.models import HYBRIDS, random_model
from support.scenarios import RANDOM_SCENARIOS
from support.schemas import TICKET, TICKET_PROMPT
from support.server import ON_GPU, Refused

pytestmark = pytest.mark.long


def greedy(server, prompt, **sampling):
    """The answer's text and number of tokens, and the steps that it took."""
    before = server.settled("stencil:model_steps_total")
    flags = {"exclude_input_in_output": True, "return_num_output_tokens": True}
    answer = server.generate(prompt, sampling | {"temperature": 0}, **flags)
    steps = server.settled("stencil:model_steps_total") - before
    return answer["text_output"], answer["num_output_tokens"], steps


@pytest.mark.parametrize("family", HYBRIDS)
def test_a_hybrid_jumps_over_keys_and_whitespace(deploy, tmp_path, family):
    model = random_model(tmp_path / "model", family)
    # On a CPU, vLLM's Gated DeltaNet has no float32.
    dtype = "bfloat16" if family == "qwen3_5_text" else "float32"
    settings = {"model": str(model), "dtype": dtype, "max_model_len": 512}
    with deploy(f"hybrid-{family}", settings) as server:
        ((_, indented),) = RANDOM_SCENARIOS["indented"]
        text, tokens, steps = greedy(server, TICKET_PROMPT, **indented)
        jsonschema.validate(json.loads(text), indented["guided_json"])
        # Five steps show the layout. After that, only the values take any.
        assert steps <= 5 + 2 * len(json.loads(text)) < tokens / 2

        text, tokens, steps = greedy(server, TICKET_PROMPT, guided_json=TICKET)
        jsonschema.validate(json.loads(text), TICKET)
        assert steps < tokens - 20  # The keys take none.
        if dtype == "float32":  # With logprobs, each token is sampled in a step of its own.
            plain, plain_tokens, plain_steps = greedy(
                server, TICKET_PROMPT, guided_json=TICKET, logprobs=0
            )
            # Its text keeps the model's own spelling.
            assert json.loads(plain) == json.loads(text)
            assert plain_steps >= plain_tokens == tokens
        assert not server.metric("stencil:tokens_drafted_total")
        if family == "qwen3_5_text" and not ON_GPU:
            with pytest.raises(Refused, match="two tokens or more"):
                server.text("Hi")


def test_lfm2_with_several_heads_answers_as_transformers_does(deploy, tmp_path):
    heads = {"num_attention_heads": 4, "num_key_value_heads": 4, "head_dim": 64}
    folder = random_model(tmp_path / "model", "lfm2", tie_word_embeddings=True, **heads)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer(TICKET_PROMPT, return_tensors="pt").input_ids
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    expected = model(prompt).logits[0, -1].log_softmax(-1).max().item()
    settings = {"model": str(folder), "dtype": "float32", "max_model_len": 512}
    with deploy("lfm2-heads", settings) as server:
        sampling = {"temperature": 0, "max_tokens": 1, "logprobs": 0}
        answer = server.generate(TICKET_PROMPT, sampling, return_cumulative_logprob=True)
    assert answer["cumulative_logprob"] == pytest.approx(expected, abs=2e-3)
