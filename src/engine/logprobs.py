"""vLLM's logprobs, with each token's own bytes beside its text."""

from codecs import utf_8_decode
from typing import Any

from triton_stencil.engine.delta import Logprob
from triton_stencil.matching.vocabulary import Vocabulary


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
