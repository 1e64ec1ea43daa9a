"""vLLM's logprobs, with each token's own bytes beside its text."""

import json
from codecs import utf_8_decode
from typing import Any

from triton_stencil.engine.delta import Logprob
from triton_stencil.matching.vocabulary import Vocabulary

# JSON has no infinity. vLLM's own server uses the same floor.
LOWEST_LOGPROB = -9999.0


class LogprobReader:
    """Converts one answer's logprobs, position by position and in order."""

    def __init__(self, vocabulary: Vocabulary, drops_space: bool = False) -> None:
        """With `drops_space`, the first token loses its space, as the text does."""
        self._drops_space = drops_space
        self._tokens = vocabulary.tokens
        # The first bytes of a UTF-8 character that the sampled tokens have not completed yet.
        self._begun = b""

    def read(self, sampled: int, position: dict[int, Any], is_text: bool) -> dict[int, Logprob]:
        """The candidates at the next position, with the sampled one first."""
        found = {}
        begun = self._begun
        for token in dict.fromkeys([sampled, *position]):
            data, entry = self._tokens[token], position[token]
            if token == sampled and self._drops_space:
                data, self._drops_space = data.removeprefix(b" "), False
            text, used = utf_8_decode(begun + data, "replace", False)
            if token == sampled:
                self._begun = (begun + data)[used:]
            own = data if is_text or token != sampled else None
            found[token] = Logprob(entry.logprob, entry.rank, text, own)
        return found


def as_json(position: dict[int, Logprob]) -> dict[int, dict[str, Any]]:
    return {
        token: {
            "logprob": max(LOWEST_LOGPROB, entry.logprob),
            "rank": entry.rank,
            "decoded_token": entry.decoded_token,
            "bytes": None if entry.token_bytes is None else list(entry.token_bytes),
        }
        for token, entry in position.items()
    }


def prompt_logprobs_text(tokens: list[int], positions: Any, vocabulary: Vocabulary) -> str:
    """JSON of vLLM's prompt logprobs. Nothing predicts the first token, so its score is null."""
    reader, first = LogprobReader(vocabulary), tokens[0]
    unscored = as_json(reader.read(first, {first: Logprob(0, 0, "", None)}, True))
    unscored[first] |= {"logprob": None, "rank": None}
    pairs = zip(tokens[1:], positions[1:], strict=True)
    scored = (as_json(reader.read(token, position, True)) for token, position in pairs)
    # A position at a time: one call for all would hold the interpreter lock throughout.
    return f"[{', '.join([json.dumps(unscored), *map(json.dumps, scored)])}]"
