"""Tokens that a grammar names, by id or by text."""

import re
from collections.abc import Iterable
from functools import lru_cache

from triton_stencil.constraints.grammar.model import Tokens, suggestion
from triton_stencil.constraints.regex import tree
from triton_stencil.constraints.regex.tree import Node
from triton_stencil.constraints.scanner import Scanner
from triton_stencil.matching.vocabulary import Vocabulary

TOKEN = re.compile(r"<[^<>\s]+>")
_IDS = re.compile(r"<\[(\^?)(\*|[0-9]{1,9}(?:-[0-9]{1,9})?(?:,[0-9]{1,9}(?:-[0-9]{1,9})?)*)\]>")
MAX_SPELLED = 2000


@lru_cache(maxsize=4)
def special_tokens(vocabulary: Vocabulary) -> dict[str, int]:
    """The tokens that llguidance never takes for text, by their spelling. EOS is not one."""
    return {
        vocabulary.tokens[token].decode(errors="replace"): token
        for token in vocabulary.table().special_token_ids
        if token != vocabulary.eos and vocabulary.tokens[token]
    }


def split_at(text: str, specials: Iterable[str]) -> list[str]:
    """`text` in pieces, with each special token's spelling as a piece of its own."""
    found = sorted((name for name in specials if name in text), key=len, reverse=True)
    pieces = re.split(f"({'|'.join(map(re.escape, found))})", text) if found else [text]
    return list(filter(None, pieces))


def spell(text: str, vocabulary: Vocabulary) -> list[int]:
    """`text` in tokens, special ones included."""
    specials = special_tokens(vocabulary)
    return [
        token
        for piece in split_at(text, specials)
        for token in ([specials[piece]] if piece in specials else vocabulary.spell(piece.encode()))
    ]


def single(token: int) -> Tokens:
    return Tokens((range(token, token + 1),))


def all_but(tokens: Tokens, vocabulary: Vocabulary) -> Tokens:
    ids, start = [], 0
    for span in sorted([*tokens.ids, *single(vocabulary.eos).ids], key=lambda span: span.start):
        ids.append(range(start, span.start))
        start = max(start, span.stop)
    return Tokens(tuple(filter(None, [*ids, range(start, vocabulary.size)])))


def read_tokens(found: re.Match[str], source: Scanner, vocabulary: Vocabulary) -> Tokens:
    """`<name>`, `<[1,5-9]>`, `<[^1]>` or `<[*]>`."""
    listed = _IDS.fullmatch(found[0])
    if not listed:
        known = special_tokens(vocabulary)
        name = found[0] if found[0] in known else found[0][1:-1]
        if name in known:
            return single(known[name])
        remedy = suggestion(found[0], known, "put it in quotes to mean the text")
        raise source.error(
            f"the tokenizer has no special token {found[0]}; {remedy}", found.start()
        )
    if listed[2] == "*":
        return all_but(Tokens(()), vocabulary)
    ends = [[int(end) for end in span.split("-")] for span in listed[2].split(",")]
    tokens = Tokens(tuple(range(span[0], span[-1] + 1) for span in ends))
    if not all(span and span.stop <= vocabulary.size for span in tokens.ids):
        problem = f"token ids run from 0 to {vocabulary.size - 1}; list them in rising order"
        raise source.error(problem, found.start())
    if listed[1]:
        return all_but(tokens, vocabulary)
    without_eos = all_but(all_but(tokens, vocabulary), vocabulary)
    if not without_eos.ids:
        raise source.error("the end-of-text token follows by itself; remove it", found.start())
    return without_eos


def spelled(tokens: Tokens, vocabulary: Vocabulary) -> Node:
    """What the tokens can look like in a text, which keeps no trace of where one ends."""
    if sum(map(len, tokens.ids)) > MAX_SPELLED:
        return tree.repeat(tree.ANY_CHARACTER, 0, longest_token(vocabulary))
    try:
        texts = [vocabulary.tokens[token].decode() for span in tokens.ids for token in span]
    except UnicodeDecodeError:
        return tree.repeat(tree.ANY_CHARACTER, 0, longest_token(vocabulary))
    return tree.either(map(tree.literal, texts))


@lru_cache(maxsize=4)
def longest_token(vocabulary: Vocabulary) -> int:
    return max(map(len, vocabulary.tokens))
