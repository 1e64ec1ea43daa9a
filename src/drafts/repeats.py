"""Proposes what followed the last few tokens in an earlier text."""

from array import array
from collections.abc import Iterator, Sequence

from triton_stencil.drafts.place import Place
from triton_stencil.drafts.proposer import Clue, Proposer, share

# The lengths of match that are told apart, in tokens.
LENGTHS = (1, 2, 3, 5, 8)
MOST_MATCHES = 8
# How much of a text's end is searched. It bounds the time for a guess.
PROMPT_TOKENS = 32768
ANSWER_TOKENS = 8192


def searchable(tokens: Sequence[int]) -> str:
    """A character for each token, so that `str.rfind` does the matching."""
    return array("I", tokens).tobytes().decode("utf-32-le", "surrogatepass")


def followers(text: str, place: Place, source: str) -> Iterator[tuple[int, Clue]]:
    """The tokens that follow the longest matches in `text` for the end of the answer."""
    recent, longest, end = "".join(map(chr, place.recent)), 0, len(text) - 1
    for length in LENGTHS:
        if length > len(recent) or (start := text.rfind(recent[-length:], 0, max(end, 0))) < 0:
            break
        longest, end = length, start + length
    found: list[str] = []
    while end >= longest > 0 and len(found) < MOST_MATCHES:
        found.append(text[end])
        end = text.rfind(recent[-longest:], 0, end - 1) + longest
        if end < longest:
            break
    for token in set(found):
        yield ord(token), (source, place.kind, longest)
        yield ord(token), (source, min(longest, 3), share(found.count(token), len(found)))


class PromptRepeats(Proposer):
    """The prompt's examples, and text that it quotes."""

    def __init__(self, prompt: Sequence[int]) -> None:
        self._text = searchable(prompt[-PROMPT_TOKENS:])

    def propose(self, place: Place) -> Iterator[tuple[int, Clue]]:
        return followers(self._text, place, "prompt")


class AnswerRepeats(Proposer):
    """The answer so far."""

    def __init__(self) -> None:
        self.text = ""

    def extend(self, tokens: list[int]) -> None:
        self.text = (self.text + searchable(tokens))[-ANSWER_TOKENS:]

    def propose(self, place: Place) -> Iterator[tuple[int, Clue]]:
        return followers(self.text, place, "answer")


class Archive:
    """The end of all that was answered under one `cache_salt`."""

    text = ""


class ArchiveRepeats(AnswerRepeats):
    """Earlier answers. Timing shows whether a draft held, so they stay within one salt."""

    def __init__(self, archive: Archive) -> None:
        super().__init__()
        self._archive = archive

    def propose(self, place: Place) -> Iterator[tuple[int, Clue]]:
        return followers(self._archive.text, place, "archive")

    def finish(self) -> None:
        self._archive.text = (self._archive.text + self.text)[-PROMPT_TOKENS:]
