"""One small interface over llguidance and xgrammar."""

import re
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.llguidance_parser import LlguidanceGrammar
from triton_stencil.matching.plan import GrammarFormat
from triton_stencil.matching.vocabulary import Vocabulary
from triton_stencil.matching.xgrammar_parser import XgrammarParser

_NAMED_TOKEN = re.compile(r'Token\(|"type": "token')


class Parser(Protocol):
    """A position in a grammar. It never sees EOS."""

    def consume(self, token: int) -> bool:
        """Advance by `token`, or stay and return False."""

    def rollback(self, count: int) -> None: ...

    def fill_mask(self, row: Any) -> None:
        """Write the tokens that may come next into an int32 array, a bit for each."""

    def forced_tokens(self, recent: Sequence[int]) -> list[int]:
        """The tokens that must follow, less a tail that could merge with what comes after."""

    def forced_bytes(self) -> bytes: ...

    def is_whole(self) -> bool:
        """Whether the text may end here."""

    def is_finished(self) -> bool:
        """Whether the text must end here."""

    def failure(self) -> str:
        """Why the engine gave up, such as a limit on work; empty while it has not."""


def compile_grammar(
    format: GrammarFormat, grammar: str, vocabulary: Vocabulary
) -> Callable[[], Parser]:
    """Return a maker of parsers. Blocks, without the GIL; raises `InvalidRequest`."""
    if format == "lark":
        return LlguidanceGrammar(grammar, vocabulary).new_parser

    import xgrammar  # It imports torch, which takes seconds.

    compiler = xgrammar.GrammarCompiler(vocabulary.xgrammar, max_threads=1, cache_enabled=False)
    build = compiler.compile_grammar if format == "gbnf" else compiler.compile_structural_tag
    try:
        compiled = build(grammar)
    except Exception as error:  # xgrammar raises a different class at each stage.
        raise InvalidRequest(str(error)) from None
    names_tokens = _NAMED_TOKEN.search(grammar) is not None
    return lambda: XgrammarParser(xgrammar.GrammarMatcher(compiled), vocabulary, names_tokens)
