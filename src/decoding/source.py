"""The prompt, as a text that an answer copies its values from."""

import itertools
import re
from collections.abc import Iterator, Sequence

from triton_stencil.constraints.vocabulary import Vocabulary

# These bound the work of a step.
SEARCHED_TOKENS = 32_768
SCANNED_BYTES = 4096
MAX_PLACES = 16
# Less than this between two special tokens is a role's name, not a message.
MESSAGE_BYTES = 24
LEAD_IN_BYTES = 200

NUMBER = re.compile(rb"(?<![\w.:])\d+(?![\w:])")
NAME = re.compile(
    rb"""(?<![^\s"'(]) (?!JSON) (?:
        (?<=[\w,]\ ) [A-Z\xc3-\xf4]  # A capital within a sentence,
        | [A-Z\xc3-\xf4] \S{0,40} (?:,|\ [A-Z]|\d)  # or one at its start that more bears out,
        | \d{1,20} [-:A-Z] | [\w.]{1,40} @  # or a code, a time or an address.
    ) \S{0,40}""",
    re.VERBOSE,
)
WORD = re.compile(rb"\b[a-z]{4,40}")


class Source:
    def __init__(self, vocabulary: Vocabulary, prompt: Sequence[int]) -> None:
        prompt = prompt[-SEARCHED_TOKENS:]
        self.text = vocabulary.text(prompt)
        self.lowered = self.text.lower()
        self._start, self._end = _last_message(vocabulary, prompt, len(self.text))
        self._start += _instruction_length(self.text[self._start : self._end][:LEAD_IN_BYTES])
        # Where the last copy began. Values are mostly copied in the prompt's order.
        self.cursor = self._start

    def places(self, text: bytes) -> Iterator[int]:
        """Where a word begins with `text`, in any case: from the cursor on, and then before it."""
        text = text.lower()
        earlier = [(0, self._start)] if len(text) > 2 else []  # A letter or two match anywhere.
        for begin, end in (*self._spans(), *earlier):
            place = begin - 1
            for _ in range(MAX_PLACES):
                place = self.lowered.find(text, place + 1, end + len(text) - 1)
                if place < 0:
                    break
                if not self.lowered[place - 1 : place].isalnum():
                    yield place

    def unused(self, pattern: re.Pattern[bytes], written: bytes) -> re.Match[bytes] | None:
        """The next match in the last message that `written`, in lower case, does not hold."""
        scans = (
            pattern.finditer(self.text, begin, min(end, self._end, begin + SCANNED_BYTES))
            for begin, end in self._spans()
        )
        matches = itertools.islice(itertools.chain.from_iterable(scans), MAX_PLACES)
        return next((match for match in matches if not self.is_used(match.start(), written)), None)

    def is_used(self, place: int, written: bytes) -> bool:
        """Whether the word at `place` is a whole word of `written`."""
        word = re.match(rb"\w*", self.lowered[place : place + 40])
        return word is not None and word[0] in re.findall(rb"\w+", written)

    def _spans(self) -> tuple[tuple[int, int], ...]:
        return (self.cursor, len(self.text)), (self._start, self.cursor)


def _instruction_length(opening: bytes) -> int:
    """What is to be copied tends to follow a colon, or else a few short sentences."""
    instruction = re.match(rb"(?s).*?:\s|(?:[^.]{1,25}\.\s(?=\S))*", opening)
    return instruction.end() if instruction else 0


def _last_message(vocabulary: Vocabulary, prompt: Sequence[int], end: int) -> tuple[int, int]:
    place = end
    for token in reversed(prompt):
        if token in vocabulary.special:
            if end - place >= MESSAGE_BYTES:
                break
            end = place - len(vocabulary.tokens[token])
        place -= len(vocabulary.tokens[token])
    return place, end
