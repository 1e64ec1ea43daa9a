"""How well `confidence` tells right fields from wrong ones, beside plain token logprobs.

Run as: ./run python ci/confidence.py traffic.jsonl.gz
"""

import json
import math
import random
import statistics
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from live import Refused, Server, serving_model
from traffic import Row, argument_parser, judge_fields, read_tasks

RESAMPLES = 500
SIGNALS = ("probability", "probability * (1 - ruled_out)", "token logprobs", "their mean")

# Whether a field is right, and its figure by each of SIGNALS.
Field = tuple[bool, list[float]]


def fields_of(server: Server, row: Row) -> list[Field]:
    outputs = dict.fromkeys(("return_confidence", "return_logprobs", "return_finish_reason"), True)
    try:
        answer = server.generate(None, row["body"] | {"logprobs": 0}, **outputs)
    except Refused:
        return []
    if answer["finish_reason"] == "length":
        return []
    calls = [call["function"] for call in json.loads(answer.get("tool_calls", "[]"))]
    verdicts = judge_fields(
        row, answer["text_output"], [[c["name"], c["arguments"]] for c in calls]
    )
    tokens = [next(iter(position.values())) for position in json.loads(answer["logprobs"])]
    found, fields = json.loads(answer["confidence"]), []
    for pointer, is_right in verdicts.items():
        entry, logprobs = found[pointer], logprobs_of(pointer, tokens)
        own = [entry["probability"], entry["probability"] * (1 - entry["ruled_out"])]
        fields.append((is_right, [*own, sum(logprobs), statistics.mean(logprobs)]))
    return fields


def logprobs_of(pointer: str, tokens: list[dict]) -> list[float]:
    """What a client can do without `confidence`: take the tokens that overlap the value's text."""
    texts = [token["decoded_token"] for token in tokens]
    text, start, end = "".join(texts), 0, math.inf
    if pointer:
        start = text.index("{")
        for key in pointer.removeprefix("/0").split("/")[1:]:
            start = member_at(text, start, key.replace("~1", "/").replace("~0", "~"))
        end = json.JSONDecoder().raw_decode(text, start)[1]
    ends = np.cumsum(list(map(len, texts)))
    overlaps = (ends > start) & (np.append(0, ends[:-1]) < end)
    return [token["logprob"] for token, is_in in zip(tokens, overlaps, strict=True) if is_in]


def member_at(text: str, at: int, wanted: str) -> int:
    """Where a key's value begins, in the object that begins at `at`."""

    def past_marks(at: int) -> int:
        return len(text) - len(text[at:].lstrip(" \t\r\n:,"))

    decode, at = json.JSONDecoder().raw_decode, at + 1
    while True:
        key, at = decode(text, past_marks(at))
        if key == wanted:
            return past_marks(at)
        at = decode(text, past_marks(at))[1]


def aurocs(answers: list[list[Field]]) -> np.ndarray:
    """For each signal, the chance that a right field has a higher figure than a wrong one."""
    fields = [field for answer in answers for field in answer]
    right, wrong = (np.array([f for ok, f in fields if ok == side]) for side in (True, False))
    return (np.sign(right[:, None] - wrong[None]).mean(axis=(0, 1)) + 1) / 2


def print_row(name: str, answers: list[list[Field]]) -> None:
    """The margin is from resampling whole answers, since the fields of one go wrong together."""
    chance, verdicts = random.Random(0), [ok for answer in answers for ok, _ in answer]
    samples = (chance.choices(answers, k=len(answers)) for _ in range(RESAMPLES))
    mixed = [one for one in samples if len({ok for answer in one for ok, _ in answer}) == 2]
    cells = ["all alike"] * len(SIGNALS)
    if mixed:
        margins = 1.96 * np.std(list(map(aurocs, mixed)), axis=0)
        cells = [f"{a:.2f} ± {b:.2f}" for a, b in zip(aurocs(answers), margins, strict=True)]
    print(f"| {name} | {len(verdicts)} | {verdicts.count(False)} | {' | '.join(cells)} |")


def main() -> None:
    given = argument_parser(__doc__).parse_args()
    answers = defaultdict(list)
    with serving_model({"model": given.model}) as server, ThreadPoolExecutor(16) as threads:
        for task, rows in read_tasks(given.traffic, given.rows).items():
            answers[f"`{task}`"] += threads.map(lambda row: fields_of(server, row), rows)
    answers["All"] = [answer for some in answers.values() for answer in some]
    print(f"| Task | Fields | Wrong | {' | '.join(SIGNALS)} |\n{'|---' * (3 + len(SIGNALS))}|")
    for name, some in answers.items():
        print_row(name, some)


if __name__ == "__main__":
    main()
