import json

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from support.schemas import PERSON, PERSON_PROMPT, TICKET, TICKET_PROMPT, TOOLS, record, string
from support.server import MODEL, Refused


def confidence(server, prompt, **sampling):
    answer = server.generate(prompt, {"temperature": 0} | sampling, return_confidence=True)
    return answer["text_output"], json.loads(answer["confidence"])


def shares(entry):
    return {json.dumps(option["value"]): option["probability"] for option in entry["options"]}


def test_each_pointer_has_an_entry_and_the_answer_is_the_same(server):
    text, found = confidence(server, TICKET_PROMPT, guided_json=TICKET)
    assert text == server.text(TICKET_PROMPT, guided_json=TICKET, temperature=0)
    assert list(found) == ["", *(f"/{key}" for key in TICKET["properties"])]
    assert "options" not in found["/estimated_minutes"]
    for key, options in (("department", 2), ("needs_human_review", 2)):
        listed = shares(found[f"/{key}"])
        assert (len(listed), sum(listed.values())) == (options, pytest.approx(1, abs=1e-3))
        assert found[f"/{key}"]["probability"] == listed[json.dumps(json.loads(text)[key])]


def test_the_figures_are_those_of_the_model_itself(server):
    """One fork has to be followed, since two of the options begin alike."""
    prompt = "Numbers: 2 3 "
    _, found = confidence(server, prompt, guided_choice=["4", "12", "13"])
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)

    def chances(text, digits):
        with torch.inference_mode():
            logits = model(**tokenizer(text, return_tensors="pt")).logits[0, -1]
        return logits.softmax(-1)[tokenizer.convert_tokens_to_ids(list(digits))].tolist()

    (four, one), (two, three) = chances(prompt, "41"), chances(prompt + "1", "23")
    fork = one / (four + one)
    assert 0.02 < fork < 0.5, "the model must pick 4, and give the fork enough to be followed"
    wanted = {
        '"4"': 1 - fork,
        '"12"': fork * two / (two + three),
        '"13"': fork * three / (two + three),
    }
    assert shares(found[""]) == pytest.approx(wanted, abs=1e-3)
    assert found[""]["ruled_out"] == pytest.approx(1 - four - one, abs=1e-3)


@pytest.mark.parametrize(
    ("example", "schema", "is_squeezed"),
    [
        ("02134", {"type": "integer"}, True),
        ("4.25", {"type": "integer"}, True),
        ("12134", {"type": "integer"}, False),
        ('"The quick brown fox jumps"', string(9), True),
        ('"The quick"', string(9), False),
    ],
)
def test_a_value_that_the_constraint_cut_short_stands_out(server, example, schema, is_squeezed):
    """The model would go on to a key that is not declared, which must not count against it."""
    prompt = f'{{"value": {example}, "more": 1}}\n' * 6
    _, found = confidence(server, prompt, guided_json=record(value=schema))
    assert found["/value"]["ruled_out"] > 0.8 if is_squeezed else found["/value"]["ruled_out"] < 0.3


def test_it_keeps_the_speed_up(server):
    steps, jumped = map(
        server.settled, ("stencil:model_steps_total", "stencil:tokens_jumped_total")
    )
    sampling = {"temperature": 0, "guided_json": PERSON}
    answer = server.generate(
        PERSON_PROMPT, sampling, return_confidence=True, return_num_output_tokens=True
    )
    assert server.settled("stencil:tokens_jumped_total") - jumped > 8
    assert server.settled("stencil:model_steps_total") - steps < answer["num_output_tokens"] * 0.7


def test_streamed_calls_through_the_gateway(server):
    chunks = server.openai().chat.completions.create(
        model=server.model,
        messages=[{"role": "user", "content": "Weather in Lima for 2 days?"}],
        tools=TOOLS,
        tool_choice="required",
        max_tokens=80,
        parallel_tool_calls=False,
        temperature=0,
        n=2,
        stream=True,
        extra_body={"return_confidence": True},
    )
    choices = [chunk.choices[0] for chunk in chunks]
    assert all(hasattr(one, "confidence") == bool(one.finish_reason) for one in choices)
    found = choices[-1].confidence
    assert shares(found["/0/name"]).keys() == {'"get_weather"', '"get_time"'}
    assert shares(found["/0/arguments/city"]).keys() == {'"Oslo"', '"Lima"'}


def test_logprobs_beside_it_are_as_without_it(server):
    sampling = {"temperature": 0, "guided_json": TICKET, "logprobs": 2}
    plain, scored = (
        server.generate(TICKET_PROMPT, sampling, return_logprobs=True, return_confidence=flag)
        for flag in (False, True)
    )
    for want, got in zip(*(json.loads(one["logprobs"]) for one in (plain, scored)), strict=True):
        token = next(iter(want))
        assert token == next(iter(got)) and len(got) <= 3
        assert got[token]["logprob"] == pytest.approx(want[token]["logprob"], abs=2e-3)
    with pytest.raises(Refused, match="logprobs: can be at most 18 with return_confidence"):
        confidence(server, TICKET_PROMPT, guided_json=TICKET, logprobs=19)


def test_a_cut_off_answer_has_its_whole_values(server):
    sampling = {"temperature": 0, "guided_json": PERSON, "max_tokens": 22}
    answer = server.generate(
        PERSON_PROMPT, sampling, return_confidence=True, return_finish_reason=True
    )
    assert answer["finish_reason"] == "length"
    assert list(json.loads(answer["confidence"])) == ["/full_name"]


def test_it_needs_a_constraint(server):
    with pytest.raises(Refused, match="return_confidence: needs a constraint"):
        confidence(server, "Hi")
