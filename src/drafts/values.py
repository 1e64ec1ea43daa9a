"""How the text of a constrained answer is likely to go on, from its grammar and its prompt."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from triton_stencil.drafts.grammar import GrammarView
from triton_stencil.drafts.source import Mention, Source, words_in
from triton_stencil.matching.engines import allowed_tokens
from triton_stencil.matching.spelling.lexer import WHITESPACE
from triton_stencil.matching.spelling.outline import VALUE
from triton_stencil.matching.vocabulary import Vocabulary

# A mask with more tokens than this is free text, not a list of options.
MAX_OPTION_TOKENS = 128
MAX_OPTIONS = 12
# Further into a value than this, a mask is not worth computing to find out.
OPTION_BYTES = 12
# An invented value that is longer than this is prose, whose end cannot be guessed.
INVENTION_BYTES = 24
# After this much text without a quote, only what is repeated can be guessed.
PROSE_BYTES = 200
WRITTEN_BYTES = 512

OPEN_STRING = re.compile(rb'(?:": ?|[\[,] ?|\A)"([^"]*)\Z')
OPEN_KEY = re.compile(rb'(?:\{|, ?)"([^"]*)\Z')
OPEN_NUMBER = re.compile(rb"\d[\d.]*\Z")
# What follows a value in the prompt.
SAME_WORD = re.compile(rb"""[-.,:/@'&]?[\w\x80-\xff]""")
END_OF_PHRASE = re.compile(rb"""[^ ]| *\n| *\Z""")
JOINING_WORD = re.compile(
    rb" (?:and|or|at|in|on|of|to|by|for|from|with|that|is|was|has|will|\d+)\b"
)
CODE = re.compile(rb"[\d@]")
# Tried in order. Separators come before closing brackets, and a text before its own prefix.
ENDINGS = (
    *(b', "', b',"', b"}, {", b"},{", b'}, "', b'},"', b'], "', b'],"', b", ", b","),
    *(b'}], "', b'}],"', b"}]}", b"}}", b"}]", b"]}", b"}", b"]"),
)


class Candidate(NamedTuple):
    """A guess at the next text. `kind` names the rule that made it."""

    text: bytes
    kind: str
    # Whether the grammar has to allow all of the text, rather than only its first token.
    must_fit: bool = False
    # Whether it has the model's own whitespace. Otherwise JSON is in its plain spelling.
    is_laid_out: bool = False


class Values:
    """Proposes `Candidate`s for one request."""

    def __init__(self, vocabulary: Vocabulary, prompt: Sequence[int], grammar: GrammarView) -> None:
        self.source = Source(vocabulary, prompt)
        self._vocabulary = vocabulary
        self._grammar = grammar
        self._keys = [key.encode() for key in grammar.keys]

    def candidates(
        self, written: bytes, repeats: Iterator[Candidate], context: bytearray
    ) -> Iterator[Candidate]:
        """Likeliest first. `repeats` are those from an earlier match of the recent text."""
        if (json := self._grammar.json) is None:
            yield from self._plain_candidates(written, repeats)
            return
        position = json.transcript.position
        if position.in_value:
            plain = json.transcript.outline.text[-WRITTEN_BYTES:]
            written = bytes(plain).replace(VALUE, b"") + position.word
        is_inline = position.layout.object_gap is None and (
            context.rfind(b'{"') > context.rfind(b"{\n")
        )
        for candidate in self._plain_candidates(written, repeats):
            if candidate.is_laid_out:
                yield candidate
                continue
            text, is_guessed = json.laid_out(candidate.text, is_inline)
            kind = "layout" if is_guessed and candidate.kind == "forced tail" else candidate.kind
            yield Candidate(text, kind, candidate.must_fit)

    def _plain_candidates(
        self, written: bytes, repeats: Iterator[Candidate]
    ) -> Iterator[Candidate]:
        tail = self._grammar.matcher.forced_bytes()
        end = written[-PROSE_BYTES:]
        if len(end) == PROSE_BYTES and b'"' not in end and not tail:
            yield from repeats
            return
        string, number = OPEN_STRING.search(end), OPEN_NUMBER.search(end)
        if tail.endswith((b'"', b":")):
            yield Candidate(tail, "forced tail")
        if self._keys and (key := OPEN_KEY.search(end)):
            yield from self._next_key(written, key[1])
        if tail:
            yield Candidate(tail + b"1", "forced tail", must_fit=True)
            if tail.startswith((b"}", b"]")):
                yield from self._endings(b"", "end of item")
        elif string and string[1]:
            yield from self._rest_of_string(written, string[1])
        elif number:
            yield from self._rest_of_number(written, number[0])
        elif not string:
            numbers = self.source.numbers(words_in(written), _last_key(written))
            yield from self._copy(numbers, must_fit=True)
        if not string or len(string[1]) < OPTION_BYTES:
            yield from self._options(written, repeats, bool(string))
        if tail:
            yield Candidate(tail, "forced tail")
        elif string and not string[1]:  # Earlier values are no guide to a new one.
            yield from self._copy(self.source.strings(words_in(written)))
        else:
            yield from repeats

    def _next_key(self, written: bytes, begun: bytes) -> Iterator[Candidate]:
        last = _last_key(written)
        start = self._keys.index(last) + 1 if last in self._keys else 0
        following = (key for key in self._keys[start:] + self._keys if key.startswith(begun))
        for key in itertools.islice(following, 8):
            yield Candidate(key[len(begun) :] + b'":', "key", must_fit=True)

    def _copy(self, candidates: Iterator[Mention], must_fit: bool = False) -> Iterator[Candidate]:
        cursor = self.source.cursor
        for match, kind in candidates:
            self.source.cursor = match.start()
            yield Candidate(match[0], kind, must_fit)
            self.source.cursor = cursor  # Reached only if the grammar refused it.

    def _copied(self, written: bytes, value: bytes) -> int | None:
        """Where in the prompt the value so far ends."""
        source, before = self.source, words_in(written[: -len(value)])
        places = list(itertools.islice(source.places(value), 8))
        if not places:
            return None
        source.cursor = min(
            places,
            key=lambda p: (source.is_used(p, before), not source.text.startswith(value, p)),
        )
        return source.cursor + len(value)

    def _rest_of_number(self, written: bytes, number: bytes) -> Iterator[Candidate]:
        end = self._copied(written, number)
        if end and (rest := re.match(rb"\.?\d+", self.source.text[end : end + 20])):
            ends = (place + len(number) for place in self.source.places(number))
            stands_alone = any(not self.source.text[e : e + 1].isdigit() for e in ends)
            yield Candidate(rest[0], "one of two" if stands_alone else "rest of word")
        yield from self._endings(b"", "end of number" if end else "end of invention")

    def _rest_of_string(self, written: bytes, value: bytes) -> Iterator[Candidate]:
        end = self._copied(written, value.lstrip() or value)
        if end is None:
            if len(value) < INVENTION_BYTES:
                yield from self._endings(b'"', "end of invention")
            return
        copied, rest = self.source.text[self.source.cursor : end], self.source.text[end : end + 40]
        last_word = copied.rpartition(b" ")[2]
        in_title_case = value.istitle() and copied.islower()
        in_kind = (value + rest).title()[len(value) :] if in_title_case else rest
        ending = "end of phrase"
        if SAME_WORD.match(rest) or copied.endswith(b" "):
            yield Candidate(in_kind, "rest of word")
        elif END_OF_PHRASE.match(rest):
            pass
        elif rest[1:2].isupper():
            yield Candidate(rest, "rest of name")
        elif JOINING_WORD.match(rest):
            ending = "end of words" if last_word.islower() else "end of name"
        elif CODE.search(last_word) or (not last_word.islower() and last_word != copied):
            ending = "end of name"
        else:
            yield Candidate(in_kind, "next word")
        yield from self._endings(b'"', ending)

    def _options(
        self, written: bytes, repeats: Iterator[Candidate], quoted: bool
    ) -> Iterator[Candidate]:
        """Among a few options, the one that the prompt mentions, or else any."""
        # Outside quotes an option's first token says enough, and the rest is slow to find in GBNF.
        options = [self._spelled_out(token) if quoted else text for text, token in self._branches()]
        mentions = []
        for text in options:
            words = re.findall(rb"[^\W_]{3,}", text.lstrip(b' "').partition(b'"')[0])[:4]
            places = [p for word in words for p in itertools.islice(self.source.places(word), 1)]
            if places:
                used = self.source.is_used(places[0], words_in(written))
                mentions.append((-len(places), used, places[0] < self.source.cursor, places, text))
        if mentions:
            best = min(mentions)
            alone = [mention for mention in mentions if not mention[1]] == [best]
            yield Candidate(best[-1], "sole mention" if alone else "mention")
        if options:
            yield from (r._replace(kind="as before") for r in repeats if r.kind == "long match")
            # Sorted, "true" comes after "false", and what closes a value after what fills it.
            filling = [text for text in options if not text.rstrip().endswith((b"}", b"]"))]
            kind = "one of two" if len(options) <= 2 else "one of several"
            yield Candidate((filling or options)[-1], kind)

    def _branches(self) -> list[tuple[bytes, int]]:
        """The longest first token of each option that the mask allows, if there are only a few."""
        mask, json = self._grammar.mask(), self._grammar.json
        if json:  # Whitespace and escapes only respell another option.
            mask = mask & ~self._vocabulary.fillers[: len(mask)]
        allowed = allowed_tokens(mask)
        if len(allowed) > MAX_OPTION_TOKENS:
            return []
        found = {self._vocabulary.tokens[token]: token for token in allowed.tolist()}
        if json and (position := json.transcript.position).in_value and position.escape is None:
            plain = {text.lstrip(WHITESPACE): token for text, token in found.items()}
            allows = json.transcript.outline.allows
            found = {text: token for text, token in plain.items() if allows(position.word + text)}
        texts = sorted(found.items())
        # An option is allowed in each of its prefixes.
        longest = [
            (text, token)
            for (text, token), (later, _) in itertools.pairwise([*texts, (b"", 0)])
            if not later.startswith(text)
        ]
        return longest if len(longest) <= MAX_OPTIONS else []

    def _spelled_out(self, token: int) -> bytes:
        """The token's text, and what it forces."""
        matcher, consumed = self._grammar.matcher, self._grammar.consume_prefix([token])
        forced = matcher.forced_bytes() if consumed and not matcher.ended else b""
        self._grammar.rollback(consumed)
        return self._vocabulary.tokens[token] + forced

    def _endings(self, quote: bytes, kind: str) -> Iterator[Candidate]:
        # A model writes a bare quote only if no token joins it to what follows.
        bare = self._vocabulary.spell(quote)
        for text in (quote + ending for ending in ENDINGS):
            if self._vocabulary.spell(text)[:1] != bare:
                yield Candidate(text, kind, must_fit=True)
        yield Candidate(quote, kind)


def _last_key(written: bytes) -> bytes:
    return written[: written.rfind(b'":')].rpartition(b'"')[2]
