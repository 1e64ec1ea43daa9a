"""Times descriptions, budgets and confidence through each interface, against a request without.

Run as: ./run python ci/feature_costs.py traffic.jsonl.gz
"""

import json
import time
import uuid
from collections import defaultdict
from itertools import product

from live import Server, serving_model
from traffic import Row, argument_parser, read_tasks

LOOPS = {"max_pattern_size": 32, "min_count": 4}
# Each feature's tasks, the parameters without it, and those with it.
FEATURES = {
    "descriptions": (["described", "tools"], {"add_descriptions": False}, {}),
    "close, at 200 tokens": (["slots", "sums"], {}, {"on_limit": "close"}),
    "close, at 40 tokens": (["sums"], {"max_tokens": 40}, {"max_tokens": 40, "on_limit": "close"}),
    "repetition_detection": (["slots"], {}, {"repetition_detection": LOOPS}),
    "confidence, choices": (["intents"], {}, {"return_confidence": True}),
    "confidence, JSON": (["slots", "arguments"], {}, {"return_confidence": True}),
}


def through_triton(body: dict) -> tuple[dict, dict]:
    inputs = {key: body[key] for key in body if key.startswith("return_")}
    sampling = {key: body[key] for key in body.keys() - inputs.keys()}
    return sampling, inputs | {"return_finish_reason": True}


def over_grpc(server: Server, body: dict) -> None:
    sampling, inputs = through_triton(body)
    server.responses(None, sampling, stream=True, **inputs)


def over_generate(server: Server, body: dict) -> None:
    sampling, inputs = through_triton(body)
    server.generate(None, json.dumps(sampling), **inputs)


def over_gateway(server: Server, body: dict) -> None:
    create = server.openai().chat.completions.create
    list(create(model=server.model, messages=body["messages"], extra_body=body, stream=True))


INTERFACES = {"gRPC stream": over_grpc, "/generate": over_generate, "Gateway stream": over_gateway}


def seconds(server: Server, interface: str, rows: list[Row], sides: list[dict]) -> list[float]:
    """Each side has a prefix cache of its own, which an untimed row fills. They take turns."""
    totals, salts = [0.0] * len(sides), [uuid.uuid4().hex for _ in sides]
    for number, row in enumerate(rows):
        for side in sorted(range(len(sides)), reverse=number % 2 == 0):
            started = time.perf_counter()
            INTERFACES[interface](server, row["body"] | sides[side] | {"cache_salt": salts[side]})
            totals[side] += (time.perf_counter() - started) * bool(number)
    return totals


def main() -> None:
    parser = argument_parser(__doc__)
    parser.set_defaults(rows=4)  # For each interface.
    parser.add_argument("--only", nargs="+", default=FEATURES, choices=FEATURES)
    given = parser.parse_args()
    tasks, size = read_tasks(given.traffic, None), given.rows + 1
    print(f"| ms without, with | {' | '.join(INTERFACES)} |\n{'|---' * (1 + len(INTERFACES))}|")
    with serving_model({"model": given.model, "block_size": 32}) as server:
        for name in given.only:
            (names, *sides), totals = FEATURES[name], defaultdict(lambda: [0.0, 0.0])
            for task, (number, interface) in product(names, enumerate(INTERFACES, 1)):
                rows = tasks[task][-number * size :][:size]
                for side, spent in enumerate(seconds(server, interface, rows, sides)):
                    totals[interface][side] += 1000 * spent / (given.rows * len(names))
            cells = (f"{a:.0f}, {b:.0f} ({b / a:.2f}x)" for a, b in totals.values())
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
