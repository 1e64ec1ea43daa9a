"""Chains a request's guesses into the drafts of one step."""

import itertools
from collections.abc import Sequence

from triton_stencil.drafts.costs import pays
from triton_stencil.drafts.grammar import GrammarView
from triton_stencil.drafts.guesses import Guesser

# A guessed token, and then the tokens that the grammar forces after it.
Draft = list[int]


class Drafter:
    """Each call may leave the grammar advanced over its guesses. The caller rolls it back."""

    def __init__(
        self, guesser: Guesser, grammar: GrammarView | None, model_tokens: int, jumps: bool
    ) -> None:
        self._guesser = guesser
        self._grammar = grammar
        # The tokenizer may have more tokens than the model.
        self._model_tokens = model_tokens
        self._jumps = jumps

    def chain(self, output: Sequence[int], most: int, room: int, running: int) -> list[Draft]:
        """Guess on for as long as it pays: up to `most` drafts, of `room` tokens in all."""
        grammar = self._grammar
        self._guesser.catch_up(output)
        drafts: list[Draft] = []
        drafted: list[int] = []
        chance = 1.0
        while len(drafts) < most and len(drafted) < room:
            guess = self._guesser.guess(drafted)
            if guess is None or guess.token >= self._model_tokens:
                break
            chance *= guess.chance
            if not pays(chance, 1, running):
                break
            if grammar and not grammar.consume_prefix([guess.token]):
                break
            draft = [guess.token]
            if grammar and self._jumps:
                draft += grammar.consume_forced(room - len(drafted))
            drafted += draft
            if not pays(chance, len(draft), running) or len(drafted) > room:
                break
            if grammar and grammar.matcher.ended:  # The end needs no step.
                break
            drafts.append(draft)
        return drafts

    def learn(self, drafts: list[Draft], sampled: list[int], accepted: int) -> None:
        """Keep what was sampled after the drafts that a wrong guess voided, as later guesses."""
        prefixes = itertools.accumulate(drafts)
        self._guesser.rehearse(list(zip(prefixes, sampled, strict=True))[accepted:])
