"""From a plan to the parsers that follow it."""

from collections.abc import Callable

from triton_stencil.matching.choices import ChoiceTree
from triton_stencil.matching.engines import Parser, compile_grammar
from triton_stencil.matching.guard import compile_guard
from triton_stencil.matching.llguidance_parser import LlguidanceGrammar
from triton_stencil.matching.plan import Plan
from triton_stencil.matching.spelling.forcing import ForcedTexts
from triton_stencil.matching.spelling.outline import compile_outline
from triton_stencil.matching.spelling.parser import JsonParser
from triton_stencil.matching.spelling.transcript import Transcript
from triton_stencil.matching.vocabulary import Vocabulary

NewTranscript = Callable[[], Transcript]


def compile_transcript(plan: Plan, vocabulary: Vocabulary) -> NewTranscript | None:
    """Return a maker of transcripts, if the plan's text has JSON in it. Blocks."""
    if plan.outline is None:
        return None
    new_outline = compile_outline(plan.outline)
    return lambda: Transcript(new_outline(), vocabulary, plan.style)


def compile_plan(plan: Plan, vocabulary: Vocabulary) -> Callable[[], Parser]:
    """Return a maker of parsers. Blocks; raises `InvalidRequest`."""
    new_transcript = compile_transcript(plan, vocabulary) if plan.format == "lark" else None
    if new_transcript is None:
        new_parser = compile_grammar(plan.format, plan.grammar, vocabulary)
        return ChoiceTree(new_parser).new_parser if plan.is_choice else new_parser
    grammar = LlguidanceGrammar(plan.grammar, vocabulary)
    new_guard = compile_guard(plan.guard, vocabulary) if plan.guard else lambda: None
    forced_texts = ForcedTexts(vocabulary)
    return lambda: JsonParser(
        grammar.new_parser(), new_transcript(), new_guard(), forced_texts, plan, vocabulary
    )
