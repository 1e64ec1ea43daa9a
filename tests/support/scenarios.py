"""The differential test's scenarios: each is a list of prompts with their sampling parameters."""

from support.schemas import PERSON, PERSON_PROMPT, TICKET, TICKET_PROMPT, chat, record, string

CONTEXT = 320
BLOCK = 128
INT = {"type": "integer"}
COMMAND = 'root ::= "git " ("commit" | "rebase") " --interactive " [a-z]{1,6} " --no-verify"'
LONG_PROMPT = chat("The weather was mild that day. " * 14 + "Triage as JSON: my card was declined.")
STORY = record(story={"type": "string", "minLength": 120, "maxLength": 160}, happy_ending=string(9))

# In SmolLM2's vocabulary.
TOKENS = {"{": 107, "\n ": 3805, ' "': 476, " true": 2629, '":': 1799, ",": 28, "}": 109, "3": 35}
LETTERS = {"type": "string", "pattern": "^[a-z]{12}$"}
FLAGS = record(**{f"is_{day}_free": {"type": "boolean"} for day in ("mon", "tue", "wed", "thu")})
INDENT = {"\n ": 90, ' "': 70}
# While it runs, async scheduling starts each step before the last one is back.
COMPANY = "Hello there", {"max_tokens": 16, "ignore_eos": True}


def ticket(prompt=TICKET_PROMPT, **more):
    return prompt, {"guided_json": TICKET, **more}


def person(**more):
    return PERSON_PROMPT, {"guided_json": PERSON, **more}


def padded(free_tokens):
    """A prompt that leaves only this much of the context."""
    return " a" * (CONTEXT - free_tokens)


def steered(schema, biases):
    """For random weights. A token's bias is halved once it has been used."""
    biases = {str(TOKENS[text]): bias for text, bias in biases.items()}
    return "Hi there", {"guided_json": schema, "logit_bias": biases, "repetition_penalty": 2}


def before_block_end(gap):
    """An opening, free letters and jumps, of which `gap` tokens fit in the first block."""
    pattern = "It is [a-z]{2}, and then it is [a-z]{3}, so it ends in [a-z]{4}"
    return chr(ord("A") + gap) + " a" * (BLOCK - gap - 1), {"guided_regex": pattern}


SCENARIOS = {
    "schema": [ticket()],
    "copied values": [person()],
    "optional keys": [(PERSON_PROMPT, {"guided_json": {**PERSON, "required": ["employer"]}})],
    "ended numbers": [
        ('{"a": {"n": 3, "m": 25}, "b": 6}\n' * 4, {"guided_json": record(a=record(n=INT), b=INT)}),
        ('{"n": 3, "m": 25}\n' * 4, {"guided_json": record(n=INT)}),
        ('{"n": 4.5, "m": 7}\n' * 4, {"guided_json": record(n=INT, m=INT)}),
    ],
    "gbnf": [(chat("Rebase on main."), {"guided_grammar": COMMAND})],
    "wholly forced": [("Hi", {"guided_choice": ["the only possible answer"]})],
    "multi-byte": [
        (
            "Hi",
            {"guided_json": record(città={"enum": ["東京都🗼です", "Łódź 🚂"]}, größe=string(4))},
        ),
        ("Hi", {"guided_regex": "é(東|杲)京🗼[a-c]ü{3}"}),
    ],
    "seeds": [ticket(temperature=1.5, seed=1), person(temperature=1, seed=2, top_k=40)],
    "several choices": [ticket(temperature=2, seed=3, n=3)],
    "penalties": [
        person(presence_penalty=2, frequency_penalty=2),
        person(repetition_penalty=1.8, logit_bias={"30": 3}),
    ],
    "min_tokens": [
        ("1", {"guided_regex": "(one two three )+", "min_tokens": 10, "max_tokens": 14})
    ],
    "bad_words": [person(bad_words=["Achterberg", "Middelburg"]), ticket(bad_words=["_review"])],
    "many bad_words": [("1 2 3", {"bad_words": [f"word{n}" for n in range(256)], "max_tokens": 2})],
    "stop": [person(stop_token_ids=[1002, 79])],
    "max_tokens": [ticket(max_tokens=limit) for limit in (1, 2, 3, 9, 12)],
    "context limit": [ticket(padded(free)) for free in (1, 3, 10)],
    "logprobs": [ticket(logprobs=2), person(logprobs=1), ticket()],
    "chunked prefill": [ticket(LONG_PROMPT, temperature=1, seed=4), ticket(LONG_PROMPT)],
    "prefix cache": [ticket(padded(CONTEXT - BLOCK + 2))] * 2,
    # Each answer crosses the end of the first block, after jumps and drafts. See FOLLOWED_UP.
    "cached answers": [
        (" a" * 74 + PERSON_PROMPT, {"guided_json": PERSON}),
        ticket(" b" * 94 + TICKET_PROMPT),
    ],
    # Each option is drafted, so some that hold are on forks, before and after a block's end.
    # Which ones depends on what the drafter has learned from the scenarios above.
    "forks": [
        (" a" * gap + chat("Which days are free? Monday is not."), {"guided_json": FLAGS, **more})
        for gap, more in ((0, {}), (102, {"temperature": 2, "seed": 6}), (108, {"logprobs": 1}))
    ],
    "confidence": [person(confidence=True), ticket(confidence=True), ticket(logprobs=1)],
    "neighbours": [
        person(),
        (chat("Say 'red green blue' four times."), {"max_tokens": 20}),
        ("one two three four one two three", {"max_tokens": 12, "temperature": 0.5, "seed": 5}),
    ],
    "preemption": [(f"{n}{padded(CONTEXT - 20)}", {"guided_json": STORY}) for n in range(2)]
    + [ticket(f"{n}{padded(CONTEXT - 120)}") for n in range(4)],
    "cancellation": [person(), ticket(), ticket(), ticket()],
}
# For random weights, with what a recurrent state puts at risk. Left out is "stop": such weights may
# end a whole value with a stop token, where a jump ends it with EOS.
RANDOM_SCENARIOS = {name: requests for name, requests in SCENARIOS.items() if name != "stop"} | {
    "indented": [steered(FLAGS, dict.fromkeys(("{", '":', " true", ","), 100) | INDENT)],
    # The brace ends the number where only a comma may, so the comma is put in its place.
    "replaced tokens": [
        steered(record(n=INT, word=LETTERS), {"3": 100, "}": 75}),
        COMPANY,
    ],
    "block ends": [before_block_end(gap) for gap in range(14)],
    "block ends in company": [r for gap in range(1, 11) for r in (before_block_end(gap), COMPANY)],
}
# Requests to abort, by the number of the step after which it happens.
ABORTS = {"cancellation": {1: 1, 2: 2, 3: 3}}
# How many requests start together, once those before them have ended. In the others, all do.
AT_ONCE = {"prefix cache": 1, "forks": 1, "block ends": 1, "block ends in company": 2}
# Each prompt of these is then sent again with its answer, which must come from the prefix cache.
FOLLOWED_UP = {"cached answers", "forks", "block ends", "block ends in company"}
# Its logprobs show a wrong KV entry even where the tokens would not.
FOLLOW_UP = {"max_tokens": 3, "logprobs": 0, "ignore_eos": True}
