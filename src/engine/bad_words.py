"""A request's `bad_words`, tokenized once for all of its choices."""

from dataclasses import dataclass, field
from typing import Any

from triton_stencil import compat

# Each choice sends its own copy of the words to the engine, which scans it at every step. This
# bounds that work for one request, in tokens. Each spelling adds the cost of about 100 tokens.
LOAD_LIMIT = 1_000_000
SPELLING_LOAD = 100


@dataclass(frozen=True)
class BadWords:
    """Token sequences that the answer must not contain."""

    # The tokens of each word, with and without a leading space.
    spellings: list[list[int]] = field(default_factory=list)

    @classmethod
    def of(cls, words: list[str], tokenizer: Any) -> "BadWords":
        """Blocks. Raises `InvalidRequest` for words that vLLM cannot take."""
        return cls(compat.frontend.tokenize_bad_words(words, tokenizer))

    @property
    def num_tokens(self) -> int:
        return sum(map(len, self.spellings))

    @property
    def choices_at_once(self) -> int:
        """How many choices can run together without holding up other requests."""
        load = self.num_tokens + SPELLING_LOAD * len(self.spellings)
        return max(1, LOAD_LIMIT // max(1, load))
