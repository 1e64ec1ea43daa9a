"""Sends a long mix of good, malformed and cancelled requests to a real server, and judges it.

Run as: ./run python ci/soak.py [REQUESTS] [AT_ONCE]
The model has dummy weights, so that the time goes to everything around it.
"""

import asyncio
import json
import random
import re
import sys
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

import jsonschema
import tritonclient.grpc.aio as triton
from live import Server, inputs_of, models, schemas, serving_model, tensors

from triton_stencil.launch import processes

# Of the memory after warm-up, which is the first half.
MOST_GROWTH = 0.05
MALFORMED = [
    {"guided_regex": "a**"},
    {"guided_json": {"type": "int"}},
    {"temprature": 1},
    {"grammar": "root ::= missing"},
    {"guided_regex": "a", "min_tokens": 9},
    "{not json",
]


def good_request(rng: random.Random) -> tuple[dict[str, Any], Callable[[str], object]]:
    """Sampling parameters, and a test that each answer to them must pass."""
    number = rng.randrange(6000)
    schema = schemas.record(**{f"k{number}": {"enum": [number, "x"]}, "b": {"type": "boolean"}})
    tags = {"type": "array", "items": {"enum": [1, 2, 3]}, "uniqueItems": True, "minItems": 2}
    pattern, words = f"[a-f]{{2}}-{number}", [f"yes {number}", "no"]

    def fits(wanted: Any) -> Callable[[str], object]:
        return lambda text: jsonschema.Draft202012Validator(wanted).is_valid(json.loads(text))

    kinds: list[tuple[dict[str, Any], Callable[[str], object]]] = [
        *[({"guided_json": schema}, fits(schema))] * 4,
        ({"guided_json": tags, "n": 2}, fits(tags)),
        ({"guided_regex": pattern, "logprobs": 1}, lambda text: re.fullmatch(pattern, text)),
        ({"guided_choice": words, "seed": number}, words.__contains__),
        ({"grammar": f'root ::= "g{number % 50}" [0-9]'}, lambda t: t[:-1] == f"g{number % 50}"),
        ({"max_tokens": 3}, lambda text: True),
    ]
    return rng.choice(kinds)


async def one_request(client: Any, number: int) -> str:
    """Return the outcome. Those that start with FAULT fail the soak."""
    rng = random.Random(number)
    sampling, passes = good_request(rng)
    fate = {0: "malformed", 1: "cancelled"}.get(number % 10, "good")
    sent = {
        "malformed": rng.choice(MALFORMED),
        "cancelled": {"max_tokens": 900, "ignore_eos": True},
    }
    inputs = inputs_of(
        f"Request {number}", sent.get(fate, sampling), {"stream": rng.random() < 0.5}
    )

    async def requests() -> AsyncIterator[dict[str, Any]]:
        given = list(tensors(inputs))
        yield {"model_name": "vllm_model", "inputs": given, "enable_empty_final_response": True}

    responses = client.stream_infer(requests())
    if fate == "cancelled":
        await asyncio.sleep(rng.random() * 2)
        responses.cancel()
        return fate
    finals, refusal = 0, ""
    answers: dict[int, str] = {}
    async for result, error in responses:  # To the stream's end, so that a second final shows.
        if error:
            finals, refusal = finals + 1, error.message()
            continue
        finals += result.get_response().parameters["triton_final_response"].bool_param
        for choice, text in enumerate(result.as_numpy("text_output")):
            answers[choice] = answers.get(choice, "") + text.decode()
    if finals != 1:
        return f"FAULT: {finals} final responses"
    if fate == "malformed":
        return "refused" if refusal.startswith("INVALID_ARG") else f"FAULT: not refused: {refusal}"
    if refusal or not all(map(passes, answers.values())):
        return f"FAULT: {refusal or answers}"
    return "served"


async def soak(server: Server, count: int, at_once: int) -> bool:
    outcomes: Counter[str] = Counter()
    numbers = iter(range(count))
    readings = []

    async def send(client: Any) -> None:
        for number in numbers:
            outcomes[await one_request(client, number)] += 1
            if outcomes.total() % (count // 10) == 0:
                readings.append(processes.total_by_name(server.process.pid, processes.memory_mb))
                print(f"{outcomes.total()} done, MB: {dict(readings[-1])}", flush=True)

    async with triton.InferenceServerClient(server.address("grpc")) as client:
        await asyncio.gather(*(send(client) for _ in range(at_once)))
    server.settled("stencil:requests_total")
    left = server.metric("stencil:requests_running") + server.metric("stencil:requests_waiting")
    growth = sum(readings[-1].values()) / sum(readings[4].values()) - 1
    print(dict(outcomes), f"; {left:.0f} left in the engine; memory {growth:+.1%} after warm-up")
    faults = any(outcome.startswith("FAULT") for outcome in outcomes)
    return (
        not (faults or left or server.metric("stencil:engine_restarts_total"))
        and growth < MOST_GROWTH
    )


def main() -> int:
    count, at_once = [*map(int, sys.argv[1:]), *(20_000, 500)[len(sys.argv) - 1 :]]
    with tempfile.TemporaryDirectory() as scratch:
        settings = models.tiny_llama(Path(scratch) / "model")
        with serving_model(settings) as server:
            return int(not asyncio.run(soak(server, count, at_once)))


if __name__ == "__main__":
    sys.exit(main())
