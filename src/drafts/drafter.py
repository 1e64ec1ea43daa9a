"""Grows a request's guesses into the tree of drafts that one step verifies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter

from triton_stencil.drafts.chances import Chances
from triton_stencil.drafts.costs import Prices
from triton_stencil.drafts.grammar import GrammarView
from triton_stencil.drafts.place import Place, PlaceReader
from triton_stencil.drafts.proposer import OTHER, Clue, Proposer
from triton_stencil.drafts.repeats import LENGTHS

RECENT_TOKENS = max(LENGTHS)


@dataclass(slots=True, eq=False)
class Draft:
    """A guessed token and those that the grammar forces after it. The root has none."""

    tokens: list[int]
    chance: float  # That the answer gets here.
    place: Place  # After the tokens.
    clues: dict[int, list[Clue]]
    chances: dict[int, float]
    # The likeliest first. It goes on in its parent's KV blocks, and each other one forks them.
    children: list["Draft"] = field(default_factory=list)

    def descendants(self) -> Iterator["Draft"]:
        for child in self.children:
            yield child
            yield from child.descendants()

    def best_chance(self) -> float:
        """That of the likeliest token to follow it."""
        return max((chance for token, chance in self.chances.items() if token != OTHER), default=0)

    def child(self, token: int) -> "Draft | None":
        return next((child for child in self.children if child.tokens[0] == token), None)


@dataclass(slots=True)
class Room:
    """What a request's drafts may still take."""

    rows: int
    tokens: int
    # No draft may end past this position in the context.
    end: int
    # A fork computes its KV block again from the start. None where there can be no forks.
    block_size: int | None = None


class Drafter:
    def __init__(
        self,
        prompt: Sequence[int],
        proposers: list[Proposer],
        chances: Chances,
        reader: PlaceReader,
        grammar: GrammarView | None,
        model_tokens: int,
        jumps: bool,
    ) -> None:
        self._proposers = proposers
        self._chances = chances
        self._reader = reader
        self._grammar = grammar
        # The tokenizer may have more tokens than the model.
        self._model_tokens = model_tokens
        self._jumps = jumps
        self._recent = list(prompt[-RECENT_TOKENS:])
        self._prompt_length, self._answer_length = len(prompt), 0
        self._tree: Draft | None = None

    def catch_up(self, answer: Sequence[int]) -> None:
        """Take in the answer so far, and learn from the choices that the last tree covered."""
        new = list(answer[self._answer_length :])
        if not new:
            return
        draft, at, self._tree = self._tree, 0, None
        while draft and at < len(new):
            self._chances.learn(draft.clues, draft.chances, new[at])
            for proposer in self._proposers:
                proposer.observe(draft.place, new[at])
            if draft := draft.child(new[at]):
                at += len(draft.tokens)
        for proposer in self._proposers:
            proposer.extend(new)
        self._recent = (self._recent + new)[-RECENT_TOKENS:]
        self._answer_length += len(new)

    def rehearse(self, draft: Draft, token: int) -> None:
        """Take in what the model sampled after a draft that did not hold."""
        for proposer in self._proposers:
            proposer.rehearse(draft.place, token)

    def finish(self) -> None:
        for proposer in self._proposers:
            proposer.finish()

    def look(self) -> Draft:
        """The root of a tree: what may follow the answer so far."""
        self._tree = self._draft([], 1.0, self._recent)
        return self._tree

    def grow(self, root: Draft, room: Room, prices: Prices) -> None:
        """Add the drafts that pay. An exception may leave the grammar advanced."""
        self._grow(root, self._prompt_length + self._answer_length, room, prices)

    def _grow(self, parent: Draft, position: int, room: Room, prices: Prices) -> None:
        for token, own in sorted(parent.chances.items(), key=itemgetter(1), reverse=True):
            if token == OTHER:
                continue
            chance, again = parent.chance * own, None
            if parent.children:
                if room.block_size is None:
                    return
                again = position % room.block_size
            most = min(room.tokens - (again or 0), room.end - position)
            if room.rows < 1 or most < 1 or not prices.draft_pays(chance, 1, again):
                return
            tokens = self._advance(token, most + 1)
            # The end of the answer needs no step.
            goes_on = not (self._grammar and self._grammar.matcher.ended)
            if (
                goes_on
                and 0 < len(tokens) <= most
                and prices.draft_pays(chance, len(tokens), again)
            ):
                room.rows -= 1
                room.tokens -= len(tokens) + (again or 0)
                recent = (parent.place.recent + tokens)[-RECENT_TOKENS:]
                parent.children.append(child := self._draft(tokens, chance, recent))
                self._grow(child, position + len(tokens), room, prices)
            if self._grammar:
                self._grammar.rollback(len(tokens))

    def _advance(self, token: int, limit: int) -> list[int]:
        grammar = self._grammar
        if grammar is None:
            return [] if token == self._reader.vocabulary.eos else [token]
        if not grammar.consume_prefix([token]):
            return []
        return [token, *grammar.consume_forced(limit - 1)] if self._jumps else [token]

    def _draft(self, tokens: list[int], chance: float, recent: list[int]) -> Draft:
        place, grammar = self._reader.read(recent), self._grammar
        samples_forced = grammar and (grammar.is_scored or not self._jumps)
        if grammar and samples_forced and (forced := grammar.matcher.forced_tokens()):
            return Draft(tokens, chance, place, {}, {forced[0]: 1.0})
        clues: dict[int, list[Clue]] = {OTHER: [place.kind]}
        for proposer in self._proposers:
            if (certain := proposer.insist(place)) and place.allows(certain[0]):
                clues = {OTHER: [], certain[0]: [certain[1]]}
                break
            for token, clue in proposer.propose(place):
                if token in clues:
                    clues[token].append(clue)
                elif token < self._model_tokens and place.allows(token):
                    clues[token] = [clue]
        return Draft(tokens, chance, place, clues, self._chances.of(clues))
