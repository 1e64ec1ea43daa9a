"""The backend's logprobs, in the shapes of OpenAI's and vLLM's APIs."""

import itertools

from triton_stencil.gateway.body import Json

BYTES_PREFIX = "bytes:"


def chat_scores(positions: list[Json], count: int, as_ids: bool) -> list[Json]:
    """For chat and the Responses API. `as_ids` is vLLM's `return_tokens_as_token_ids`."""

    def score(token: str, entry: Json) -> Json:
        name = _token_name(token, entry, as_ids)
        return {"token": name, "logprob": entry["logprob"], "bytes": entry["bytes"]}

    return [
        {**score(*own), "top_logprobs": [score(*other) for other in top]}
        for own, top in (_ranked(position, count) for position in positions)
        if own[1]["bytes"] is not None  # OpenAI's API leaves out the end token too.
    ]


def completion_scores(positions: list[Json], count: int, as_ids: bool, start: int) -> Json:
    """`start` is the offset in the choice's text of the first position."""

    def name(candidate: tuple[str, Json]) -> str:
        return _token_name(*candidate, as_ids, BYTES_PREFIX)

    ranked = [_ranked(position, count) for position in positions]
    lengths = [len(own[1]["decoded_token"]) for own, _ in ranked]
    return {
        "tokens": [name(own) for own, _ in ranked],
        "token_logprobs": [own[1]["logprob"] for own, _ in ranked],
        "top_logprobs": [
            None if own[1]["logprob"] is None else {name(c): c[1]["logprob"] for c in [own, *top]}
            for own, top in ranked
        ],
        "text_offset": list(itertools.accumulate(lengths, initial=start))[:-1],
    }


def _ranked(position: Json, count: int) -> tuple[tuple[str, Json], list[tuple[str, Json]]]:
    """The ids and entries of a position's own token, and of its likeliest `count`."""
    candidates = list(position.items())
    return candidates[0], sorted(candidates, key=lambda pair: pair[1]["rank"])[:count]


def _token_name(token: str, entry: Json, as_id: bool, prefix: str = "") -> str:
    """A token's text. Part of a character has none, so OpenAI's API writes its bytes as escapes."""
    if as_id:
        return f"token_id:{token}"
    if entry["bytes"] is None:
        return str(entry["decoded_token"])
    data = bytes(entry["bytes"])
    try:
        return data.decode()
    except UnicodeDecodeError:
        return prefix + data.decode("ascii", "backslashreplace")
