"""Decodes a given answer with the real drafter, as the scheduler would."""

import json
from dataclasses import dataclass, field
from functools import cache

from triton_stencil.constraints.compile import plan_constraint
from triton_stencil.constraints.types import Constraint
from triton_stencil.drafts.costs import Prices
from triton_stencil.drafts.drafter import Room
from triton_stencil.drafts.memory import Memory
from triton_stencil.matching.matcher import Matcher
from triton_stencil.matching.parsers import compile_plan
from triton_stencil.plugin.grammars import RequestGrammar
from triton_stencil.protocol import DraftSource

# A draft pays from a chance of about one in ten.
CHEAP = Prices(step=1, token=0.004, probe=0.07)


@cache
def _compiled(schema, vocabulary):
    plan = plan_constraint(Constraint("json", schema), vocabulary)
    return plan, compile_plan(plan, vocabulary)


@dataclass
class Decoded:
    # The tree of drafts of each step.
    trees: list = field(default_factory=list)
    forks_taken: int = 0

    @property
    def steps(self):
        return len(self.trees)

    @property
    def drafts(self):
        return [[draft.tokens for draft in tree.descendants()] for tree in self.trees]


class Decoder:
    """It remembers from one answer to the next, as an engine does."""

    def __init__(self, vocabulary, sources=tuple(DraftSource), prices=CHEAP, block_size=16):
        self.vocabulary, self.prices, self.block_size = vocabulary, prices, block_size
        self.memory = Memory(vocabulary, vocabulary.size, sources)

    def grammar(self, schema):
        plan, new_parser = _compiled(json.dumps(schema), self.vocabulary)
        matcher = Matcher(new_parser(), self.vocabulary)
        return RequestGrammar(matcher, plan, True, self.vocabulary.size)

    def write(self, prompt, value, schema=None, salt=None):
        """Answer with a JSON value, or with a text if there is no schema."""
        text = json.dumps(value, ensure_ascii=False) if schema else value
        prompt, answer = (self.vocabulary.spell(part.encode()) for part in (prompt, text))
        return self.decode(
            prompt, [*answer, self.vocabulary.eos], schema and self.grammar(schema), salt
        )

    def decode(self, prompt, answer, grammar, salt=None):
        drafter, decoded, at = self.memory.drafter(prompt, grammar, salt, True), Decoded(), 0
        while True:
            if grammar:
                grammar.consume_prefix(answer[len(grammar.matcher.tokens) : at])
                at += len(grammar.consume_forced(len(answer)))
                assert grammar.matcher.tokens == answer[:at]
            drafter.catch_up(answer[:at])
            if at >= len(answer):
                drafter.finish()
                return decoded
            decoded.trees.append(draft := drafter.look())
            drafter.grow(draft, Room(32, 256, 1 << 20, self.block_size), self.prices)
            while child := draft.child(answer[at]):
                decoded.forks_taken += child is not draft.children[0]
                draft, at = child, at + len(child.tokens)
            at += 1
