"""The texts that a plan allows, found through the matcher that serves requests."""

import json
from functools import cache

import numpy as np

from support.server import MODEL
from triton_stencil.constraints.samples import retract
from triton_stencil.constraints.schema import plan_schema
from triton_stencil.matching.masks import empty_mask
from triton_stencil.matching.matcher import Matcher
from triton_stencil.matching.parsers import compile_plan, compile_transcript
from triton_stencil.matching.plan import JsonStyle
from triton_stencil.matching.vocabulary import Vocabulary

byte_vocabulary = cache(Vocabulary.of_bytes)


@cache
def smol_vocabulary():
    from llguidance.hf import from_tokenizer
    from transformers import AutoTokenizer

    return Vocabulary(from_tokenizer(AutoTokenizer.from_pretrained(MODEL)))


CLOSERS = b'"]},'
KEY_ORDER_RETRIES = 100


class DeadEnd(Exception):
    """No token may follow an unfinished text."""


class Texts:
    def __init__(self, schema, vocabulary=None, spaced=False, **style):
        self.source = schema if isinstance(schema, str) else json.dumps(schema)
        self.plan = plan_schema(self.source, JsonStyle(**style), spaced)
        self.vocabulary = vocabulary or byte_vocabulary()
        self.new_parser = compile_plan(self.plan, self.vocabulary)

    def matcher(self):
        return Matcher(self.new_parser(), self.vocabulary)

    def allows(self, text):
        return all(map(self.matcher().consume, [*text.encode(), self.vocabulary.eos]))

    def shown(self, tokens):
        """What the client gets for these tokens."""
        transcript = compile_transcript(self.plan, self.vocabulary)()
        return (b"".join(map(transcript.read, tokens)) + transcript.finish()).decode()

    def allows_value(self, value):
        return self.written(value) is not None

    def written(self, value):
        """What the client gets, if the value can be written with its keys in some order."""
        search = _OrderSearch(self.new_parser())
        if search.write(value) and self.allows(search.text.decode()):
            return self.shown(search.text)
        return None

    def walk(self, random, limit=2000, greedy=0.0, plain=False):
        """A random text, or None if it outgrows `limit` tokens.

        With chance `greedy` a step takes the lowest token, like a model that repeats itself.
        A `plain` writer uses no escape or exponent where it has a choice.
        """
        matcher, row, eos = self.matcher(), empty_mask(self.vocabulary), self.vocabulary.eos
        patience = random.choice([30, 100, 300])
        while not matcher.ended:
            if len(matcher.tokens) > limit:
                return None
            if matcher.consume_forced(limit):
                continue
            matcher.fill_mask(row)
            bits = np.unpackbits(row.view(np.uint8), bitorder="little")
            allowed = np.flatnonzero(bits).tolist()
            # Otherwise a walk would be mostly whitespace.
            shunned = b" \t\r\n" * (random.random() < 0.9) + b"\\eE-" * plain
            allowed = [token for token in allowed if token not in [*shunned]] or allowed
            if matcher.parser.transcript.position.number and random.random() < 0.9:
                allowed = [token for token in allowed if matcher.parser.accepts([token])] or allowed
            closers = [token for token in (eos, *CLOSERS) if bits[token]]
            if closers and random.random() < 0.2 + min(0.6, len(matcher.tokens) / patience / 2):
                token = random.choice(closers)
            elif random.random() < greedy:
                token = allowed[0]
            else:
                token = random.choice(
                    [token for token in allowed if token < 128 or token >= 256] or allowed
                    if random.random() < 0.9
                    else allowed
                )
            if matcher.consume(token):
                continue
            if matcher.parser.overruns(token):
                return None
            if not retract(matcher, token):
                raise DeadEnd(self.vocabulary.text(matcher.tokens), matcher.parser.failure())
        return self.shown(matcher.tokens[:-1])


class _OrderSearch:
    """Writes a value, trying its keys in their own order first. A failure leaves no text behind."""

    def __init__(self, parser):
        self._parser = parser
        self._retries = KEY_ORDER_RETRIES
        self.text = bytearray()

    def write(self, value):
        start = len(self.text)
        if isinstance(value, dict):
            written = self._put("{") and self._members(value, "")
        elif isinstance(value, list):
            items = (
                (not n or self._put(", ")) and self.write(item) for n, item in enumerate(value)
            )
            written = self._put("[") and all(items) and self._put("]")
        else:
            written = self._put(json.dumps(value, ensure_ascii=False))
        return written or self._undo(start)

    def _members(self, members, comma):
        start = len(self.text)
        for key, value in members.items():
            if self._put(f"{comma}{json.dumps(key, ensure_ascii=False)}: "):
                rest = {other: members[other] for other in members if other != key}
                if self.write(value) and self._members(rest, ", "):
                    return True
                self._retries -= 1
            self._undo(start)
            if self._retries < 0:
                return False
        return not members and self._put("}")

    def _put(self, text):
        for byte in text.encode(errors="replace"):
            if not self._parser.consume(byte):
                return False
            self.text.append(byte)
        return True

    def _undo(self, start):
        if len(self.text) > start:
            self._parser.rollback(len(self.text) - start)
            del self.text[start:]
        return False
