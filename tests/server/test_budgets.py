import json
import re
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

from support.schemas import TICKET, TICKET_PROMPT, chat, record, tool
from support.server import Refused

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
STORY = record(
    title=STRING, story=STRING, stars=INTEGER | {"minimum": 1}, happy={"type": "boolean"}
)
CLOSE = {"on_limit": "close", "temperature": 0}
LOOPS = {"repetition_detection": {"max_pattern_size": 6, "min_count": 3}, "temperature": 0}
COUNTED = {"return_finish_reason": True, "return_num_output_tokens": True}


def whole(responses):
    """The text, the finish reason, the number of tokens, and the places that were closed."""
    text = "".join(response["text_output"][0] for response in responses)
    tokens = sum(response["num_output_tokens"][0] for response in responses)
    last = responses[-1]
    return text, last["finish_reason"][0], tokens, json.loads(last.get("closed", ["null"])[0])


def answers(server, prompt, samplings, **inputs):
    def ask(sampling):
        return whole(server.responses(prompt, sampling, **COUNTED, **inputs))

    with ThreadPoolExecutor(16) as threads:
        return list(threads.map(ask, samplings))


@pytest.mark.parametrize("stream", [False, True])
def test_every_budget_gives_a_whole_value_and_one_that_fits_is_untouched(server, stream):
    sampling = {"guided_json": TICKET, "temperature": 0}
    ((free, _, length, _),) = answers(server, TICKET_PROMPT, [sampling])
    with pytest.raises(Refused, match=r"^INVALID_ARG: max_tokens: leaves 3 tokens") as refusal:
        server.text(TICKET_PROMPT, **sampling | CLOSE, max_tokens=3)
    shortest = int(re.search(r"takes (\d+)", str(refusal.value))[1])
    budgets = range(shortest, length + 2)
    assert shortest < length - 3
    samplings = [sampling | CLOSE | {"max_tokens": budget} for budget in budgets]
    found = answers(server, TICKET_PROMPT, samplings, stream=stream)
    for budget, (text, reason, tokens, closed) in zip(budgets, found, strict=True):
        jsonschema.validate(value := json.loads(text), TICKET)
        assert tokens <= budget
        if budget >= length - 1:  # The end token needs no room.
            assert (text, reason, closed) == (free, "stop", None)
            continue
        assert reason == "length"
        changed = {f"/{key}" for key in value if value[key] != json.loads(free)[key]}
        assert changed <= {*closed["cut"], *closed["filled"]}


def test_a_long_string_is_cut_and_the_model_still_writes_the_rest(server):
    schema = record(story=STRING | {"pattern": "^[A-Za-z ,.]*$"}, happy={"type": "boolean"})
    sampling = CLOSE | {"guided_json": schema, "max_tokens": 60}
    prompt = chat("Tell a very long story about a cat, as JSON.")
    chunks = server.responses(prompt, sampling, stream=True, **COUNTED)
    text, reason, tokens, closed = whole(chunks)
    assert (reason, closed) == ("length", {"cut": ["/story"], "filled": []})
    assert len(json.loads(text)["story"]) > 80 and tokens <= 60
    assert sum(bool(chunk["text_output"][0]) for chunk in chunks) > 5
    assert server.text(prompt, **sampling) == text


def test_a_regex_is_closed_with_a_logprob_for_each_token(server):
    pattern = r"[A-Za-z ,]+ THE END \d\d"
    choice = (
        server.openai()
        .completions.create(
            model=server.model,
            prompt="Once upon a time",
            max_tokens=12,
            logprobs=1,
            extra_body=CLOSE | {"guided_regex": pattern},
        )
        .choices[0]
    )
    assert re.fullmatch(pattern, choice.text)
    assert (choice.finish_reason, choice.closed) == ("length", {"cut": [""], "filled": []})
    assert "".join(choice.logprobs.tokens) == choice.text


def test_a_call_is_closed_through_the_responses_api(server):
    response = server.openai().responses.create(
        model=server.model,
        input="Save a long story about a cat.",
        tools=[{"type": "function", "name": "save", "parameters": STORY}],
        tool_choice="required",
        max_output_tokens=40,
        extra_body=CLOSE,
    )
    (call,) = response.output
    jsonschema.validate(json.loads(call.arguments), STORY)
    assert response.status == "incomplete" and response.usage.output_tokens <= 40
    assert "/0/arguments/happy" in response.closed["filled"]


def test_the_end_of_the_context_is_a_limit_too(server):
    (answer,) = answers(server, " a" * 2025, [CLOSE | {"guided_json": STORY}])
    jsonschema.validate(json.loads(answer[0]), STORY)
    with pytest.raises(Refused, match=r"text_input: leaves 4 tokens.*shorten it"):
        server.text(" a" * 2044, guided_json=STORY, **CLOSE)


def test_a_call_that_cannot_fit_is_refused_before_any_step(server):
    steps = server.settled("stencil:model_steps_total")
    tools = {"tools": [tool("save", STORY)], "tool_choice": "required"}
    with pytest.raises(Refused, match="max_tokens: leaves 10 tokens, and the shortest answer"):
        server.chat("Hi", **tools, **CLOSE, max_tokens=10)
    assert server.settled("stencil:model_steps_total") == steps


def test_a_closing_keeps_to_the_allowed_tokens(server):
    with pytest.raises(Refused, match=r"^INVALID_ARG: allowed_token_ids: rules out"):
        server.text("Hi", guided_regex="a+b", allowed_token_ids=[81], max_tokens=4, **CLOSE)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("looping", "example"),
    [(STRING, '"ha' + " ha" * 12 + '"'), ({"type": "array", "items": INTEGER}, str([7] * 12))],
    ids=["string", "list"],
)
def test_a_loop_ends_its_value_and_the_answer_goes_on(server, looping, example, stream):
    prompt = f'{{"laugh": {example}, "city": "Lima"}}\n' * 3
    sampling = LOOPS | {"guided_json": record(laugh=looping, city=STRING)}
    cut, closed = answers(server, prompt, [sampling, sampling | CLOSE], stream=stream)
    assert cut[1] == "repetition" and "city" not in cut[0]
    value = json.loads(closed[0])
    assert value["city"] == "Lima" and 0 < len(value["laugh"]) < len(json.loads(example))
    assert (closed[1], closed[3]) == ("length", {"cut": ["/laugh"], "filled": []})


def test_a_loop_without_closing(server):
    plain = server.generate("Hi", LOOPS | {"allowed_token_ids": [81]}, **COUNTED)
    assert (plain["finish_reason"], plain["num_output_tokens"]) == ("repetition", 3)
    with pytest.raises(Refused, match=r"^INVALID_ARG: repetition_detection: .*on_limit"):
        server.text("Hi", guided_regex="(a|b)+!", logit_bias={81: 100}, **LOOPS)
