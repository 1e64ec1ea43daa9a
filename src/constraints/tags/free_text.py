"""Free text in a tag. It runs up to a mark: a trigger, an excluded text or the tag's end."""

from collections.abc import Iterable
from functools import lru_cache

from triton_stencil.constraints.grammar.model import Tokens
from triton_stencil.constraints.grammar.tokens import all_but, single, special_tokens
from triton_stencil.constraints.regex import tree
from triton_stencil.constraints.regex.tree import Node
from triton_stencil.matching.vocabulary import Vocabulary


def text_marks(marks: Iterable[str | int]) -> tuple[str, ...]:
    return tuple(sorted({mark for mark in marks if isinstance(mark, str)}))


def _one_of(marks: tuple[str, ...]) -> Node:
    return tree.either(map(tree.literal, marks))


def text_without(marks: tuple[str, ...]) -> Node:
    return tree.Not(tree.containing(_one_of(marks))) if marks else tree.ANY_TEXT


@lru_cache(maxsize=256)
def harmless_tokens(vocabulary: Vocabulary, marks: tuple[str, ...]) -> Tokens:
    """The special tokens that cannot help to spell a mark."""
    heads = tuple(mark[:cut] for mark in marks for cut in range(1, len(mark)))
    tails = tuple(mark[cut:] for mark in marks for cut in range(1, len(mark)))
    ids = [
        single(token).ids[0]
        for text, token in special_tokens(vocabulary).items()
        if not (text.endswith(heads) or text.startswith(tails))
        and not any(mark in text or text in mark for mark in marks)
    ]
    return all_but(all_but(Tokens(tuple(ids)), vocabulary), vocabulary)


def text_until(trigger: str, marks: tuple[str, ...]) -> Node:
    """Text that ends with `trigger`, and in which no mark ends earlier."""
    earlier = tree.containing(tree.sequence([_one_of(marks), tree.ANY_CHARACTER]))
    return tree.both([tree.sequence([tree.ANY_TEXT, tree.literal(trigger)]), tree.Not(earlier)])


def up_to_last_token(tokens: Tokens, marks: tuple[str, ...]) -> Node:
    """Free text up to the last of these special tokens in it. A terminal cannot match those."""
    if not tokens.ids:
        return tree.EMPTY
    return tree.repeat(tree.sequence([text_without(marks), tokens]), 0, None)
