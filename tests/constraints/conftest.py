import pytest

from triton_stencil.constraints.compile import checker, plan_constraint
from triton_stencil.constraints.grammar.tokens import spell
from triton_stencil.constraints.samples import RandomWriter
from triton_stencil.constraints.types import Constraint
from triton_stencil.errors import InvalidRequest, Violation
from triton_stencil.matching.engines import compile_grammar
from triton_stencil.matching.plan import JsonStyle
from triton_stencil.matching.vocabulary import TokenTable, Vocabulary

SPECIAL_TOKENS = [b"<|eos|>", b"<think>", b"</think>", b"<tool_call>", b"</tool_call>"]
VOCABULARY = Vocabulary.from_table(
    TokenTable([*(bytes([byte]) for byte in range(256)), *SPECIAL_TOKENS], range(256, 261), 256)
)


class Served:
    """A constraint's grammar and its final check, side by side."""

    def __init__(self, kind, source, **style):
        self.constraint = Constraint(kind, source, JsonStyle(**style))
        self.plan = plan_constraint(self.constraint, VOCABULARY)
        self.check = checker(self.constraint, VOCABULARY)
        self._new_parser = compile_grammar(self.plan.format, self.plan.grammar, VOCABULARY)

    def writes(self, text):
        parser = self._new_parser()
        return all(map(parser.consume, spell(text, VOCABULARY))) and parser.is_whole()

    def passes(self, text):
        try:
            self.check(text)
        except Violation:
            return False
        return True

    def allows(self, text):
        assert self.writes(text) == self.passes(text), (self.constraint.source, text)
        return self.passes(text)

    def outputs(self, count):
        walker = RandomWriter(self.constraint, VOCABULARY)
        return [text for _ in range(count) if (text := walker.walk()) is not None]


@pytest.fixture
def served():
    return Served


@pytest.fixture
def refusal():
    def message(kind, source):
        with pytest.raises(InvalidRequest) as caught:
            plan_constraint(Constraint(kind, source), VOCABULARY)
        return str(caught.value)

    return message
