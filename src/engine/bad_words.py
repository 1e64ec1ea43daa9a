"""A request's `bad_words`, tokenized once for all of its choices."""

from dataclasses import dataclass, field
from typing import Any

from vllm.sampling_params import SamplingParams

# Each choice sends its own copy to the engine, which goes through it again at every step. This
# bounds that work for one request, in tokens. A spelling costs about as much as a hundred.
LOAD_LIMIT = 1_000_000
SPELLING_LOAD = 100


@dataclass(frozen=True)
class BadWords:
    # The tokens of each word, with and without a leading space.
    spellings: list[list[int]] = field(default_factory=list)

    @classmethod
    def of(cls, words: list[str], tokenizer: Any) -> "BadWords":
        """Blocks. Raises what vLLM does for a word that it cannot take."""
        params = SamplingParams(bad_words=words)
        params.update_from_tokenizer(tokenizer)
        return cls(params.bad_words_token_ids or [])

    @property
    def num_tokens(self) -> int:
        return sum(map(len, self.spellings))

    @property
    def choices_at_once(self) -> int:
        """How many choices can run together without holding up other requests."""
        load = self.num_tokens + SPELLING_LOAD * len(self.spellings)
        return max(1, LOAD_LIMIT // max(1, load))
