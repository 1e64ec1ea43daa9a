"""The prompt, as a text that an answer copies its values from."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from triton_stencil.matching.vocabulary import Vocabulary

# These bound the work of a step.
SEARCHED_TOKENS = 32_768
SCANNED_BYTES = 4096
MAX_PLACES = 16
LOOK_BACK_BYTES = 256
WORD_BYTES = 40
# How far before a thing's name its count may stand.
COUNT_BYTES = 10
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
ANY_WORD = re.compile(rb"\w+")
KEY_WORD = re.compile(rb"[A-Z]?[a-z]{3,}")
# Signs that a value comes before the next name, or begins just before it.
OTHER_VALUE = re.compile(rb"\b(?:an?|the) [a-z]|\d \Z")

# A place in the prompt, and the kind of guess that it makes.
Mention = tuple[re.Match[bytes], str]


def words_in(text: bytes) -> Counter[bytes]:
    return Counter(ANY_WORD.findall(text.lower()))


class Source:
    """Finds the words and numbers in the prompt that the answer may copy next."""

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

    def numbers(self, used: Counter[bytes], key: bytes) -> Iterator[Mention]:
        """Those that could be the value of `key`, likeliest first."""
        matches = list(self._unused(NUMBER, used))
        stems = tuple(word[:4].lower() for word in KEY_WORD.findall(key))
        for match in matches:
            if any(word.startswith(stems) for word in self._neighbours(match)):
                yield match, "labelled number"
        for match in matches:  # As in "3 wool socks", whose name was asked for first.
            if 0 < self.cursor - match.end() <= COUNT_BYTES:
                yield match, "number"
        for match in matches:
            yield match, "last number" if len(matches) == 1 else "number"

    def strings(self, used: Counter[bytes]) -> Iterator[Mention]:
        """The next name, and then the next word."""
        for match in itertools.islice(self._unused(NAME, used), 1):
            skipped = self.text[self.cursor : match.start()]
            overtakes = OTHER_VALUE.search(skipped[-LOOK_BACK_BYTES:])
            in_turn = match.start() >= self.cursor and not overtakes
            opens_late = len(skipped) > 1 and not self.is_used(self.cursor, used)
            yield match, "name" if in_turn and not opens_late else "doubtful name"
        for match in itertools.islice(self._unused(WORD, used), 1):
            yield match, "word"

    def is_used(self, place: int, used: Counter[bytes]) -> bool:
        """Whether the word at `place` was written more often than it comes shortly before there."""
        word = ANY_WORD.match(self.lowered, place, place + WORD_BYTES)
        if word is None or not used[word[0]]:
            return False
        earlier = ANY_WORD.findall(self.lowered, max(self._start, place - LOOK_BACK_BYTES), place)
        return used[word[0]] > earlier.count(word[0])

    def _unused(self, shape: re.Pattern[bytes], used: Counter[bytes]) -> Iterator[re.Match[bytes]]:
        """Matches in the last message that are still to be copied, from the cursor on."""
        scans = [
            shape.finditer(self.text, begin, min(end, self._end, begin + SCANNED_BYTES))
            for begin, end in self._spans()
        ]
        matches = itertools.islice(itertools.chain.from_iterable(scans), MAX_PLACES)
        return (match for match in matches if not self.is_used(match.start(), used))

    def _neighbours(self, match: re.Match[bytes]) -> list[bytes]:
        """The two words before it, and the one after."""
        start, end = match.span()
        before = ANY_WORD.findall(self.lowered, max(self._start, start - WORD_BYTES), start)
        return before[-2:] + ANY_WORD.findall(self.lowered, end, end + WORD_BYTES)[:1]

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
