"""What one request's drafter leaves for the next, within bounds."""

from collections.abc import Collection, Iterator, Sequence

from cachetools import LRUCache

from triton_stencil.drafts.chances import Chances
from triton_stencil.drafts.copies import Copies, last_message
from triton_stencil.drafts.drafter import Drafter
from triton_stencil.drafts.grammar import GrammarView
from triton_stencil.drafts.options import Options
from triton_stencil.drafts.place import PlaceReader
from triton_stencil.drafts.proposer import Proposer
from triton_stencil.drafts.rehearsals import Rehearsals
from triton_stencil.drafts.repeats import AnswerRepeats, Archive, ArchiveRepeats, PromptRepeats
from triton_stencil.drafts.structure import Habits, Layouts, Structures
from triton_stencil.matching.vocabulary import Vocabulary
from triton_stencil.protocol import DraftSource

MOST_CONSTRAINTS = 256
MOST_SALTS = 256


class Memory:
    """One for each engine. It gives each request its drafter."""

    def __init__(self, vocabulary: Vocabulary, model_tokens: int, sources: Collection[str]) -> None:
        self._vocabulary = vocabulary
        self._model_tokens = model_tokens
        self._sources = sources
        self._chances = Chances()
        self._layouts = Habits()
        # By hash, so that no large grammar is kept alive.
        self._structures: LRUCache[int, Habits] = LRUCache(MOST_CONSTRAINTS)
        self._archives: LRUCache[str, Archive] = LRUCache(MOST_SALTS)

    def drafter(
        self, prompt: Sequence[int], grammar: GrammarView | None, salt: str | None, jumps: bool
    ) -> Drafter:
        reader = PlaceReader(self._vocabulary, grammar)
        named = self._proposers(prompt, grammar, salt, reader)
        proposers = [proposer for source, proposer in named if source in self._sources]
        return Drafter(prompt, proposers, self._chances, reader, grammar, self._model_tokens, jumps)

    def _proposers(
        self,
        prompt: Sequence[int],
        grammar: GrammarView | None,
        salt: str | None,
        reader: PlaceReader,
    ) -> Iterator[tuple[str, Proposer]]:
        vocabulary = self._vocabulary
        if grammar:
            habits = self._structures.setdefault(hash(grammar.plan), Habits())
            # First, since the others are not asked where it insists.
            yield DraftSource.STRUCTURE, Structures(habits, vocabulary, reader.is_listed)
            message = last_message(vocabulary, prompt)
            yield DraftSource.OPTIONS, Options(vocabulary, grammar.plan.keys, message)
            if grammar.json:
                yield DraftSource.STRUCTURE, Layouts(self._layouts, vocabulary)
                yield DraftSource.COPIES, Copies(vocabulary, message)
        yield DraftSource.PROMPT, PromptRepeats(prompt)
        yield DraftSource.ANSWER, AnswerRepeats()
        yield DraftSource.REHEARSALS, Rehearsals()
        if salt:
            yield DraftSource.ARCHIVE, ArchiveRepeats(self._archives.setdefault(salt, Archive()))
