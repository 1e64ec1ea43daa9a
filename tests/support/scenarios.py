"""The differential test's scenarios: each is a list of prompts with their sampling parameters."""

from support.schemas import PERSON, PERSON_PROMPT, TICKET, TICKET_PROMPT, chat, record, string

CONTEXT = 320
BLOCK = 128
INT = {"type": "integer"}
COMMAND = 'root ::= "git " ("commit" | "rebase") " --interactive " [a-z]{1,6} " --no-verify"'
LONG_PROMPT = chat("The weather was mild that day. " * 14 + "Triage as JSON: my card was declined.")
STORY = record(story={"type": "string", "minLength": 120, "maxLength": 160}, happy_ending=string(9))


def ticket(prompt=TICKET_PROMPT, **more):
    return prompt, {"guided_json": TICKET, **more}


def person(**more):
    return PERSON_PROMPT, {"guided_json": PERSON, **more}


def padded(free_tokens):
    """A prompt that leaves only this much of the context."""
    return " a" * (CONTEXT - free_tokens)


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
    "neighbours": [
        person(),
        (chat("Say 'red green blue' four times."), {"max_tokens": 20}),
        ("one two three four one two three", {"max_tokens": 12, "temperature": 0.5, "seed": 5}),
    ],
    "preemption": [(f"{n}{padded(CONTEXT - 20)}", {"guided_json": STORY}) for n in range(2)]
    + [ticket(f"{n}{padded(CONTEXT - 120)}") for n in range(4)],
    "cancellation": [person(), ticket(), ticket(), ticket()],
}
# Requests to abort, by the number of the step after which it happens.
ABORTS = {"cancellation": {1: 1, 2: 2, 3: 3}}
# A request of these starts when the one before it has ended. Those of the others start together.
ONE_BY_ONE = {"prefix cache"}
# Each prompt of these is then sent again with its answer, which must come from the prefix cache.
FOLLOWED_UP = {"cached answers"}
# Its logprobs show a wrong KV entry even where the tokens would not.
FOLLOW_UP = {"max_tokens": 3, "logprobs": 0, "ignore_eos": True}
