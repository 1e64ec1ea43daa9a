"""On a tokenizer of single bytes, where a step without drafts writes one character."""

import random
from statistics import fmean

import pytest

from support.drafting import CHEAP, Decoder
from support.schemas import record, string
from support.texts import byte_vocabulary
from triton_stencil.drafts import memory, repeats, structure
from triton_stencil.drafts.costs import Prices
from triton_stencil.drafts.drafter import Room
from triton_stencil.drafts.place import Kind
from triton_stencil.matching.thinking import Thinking, ThinkingMatcher
from triton_stencil.protocol import DraftSource

BYTES = byte_vocabulary()
LATIN, GREEK, HAN = "abcdefghijklmnopqrstuvwxyz", "αβγδεζηθικλμνξοπρστυφχψω", "山川日月田火水木金土"
NOTE = record(note=string(40))
FLAG = record(on={"type": "boolean"}, note=string(40))


def word(rng, letters=LATIN, size=12):
    return "".join(rng.choices(letters, k=size))


def steps_once_learned(decoder, example):
    """`example` makes the arguments of one answer."""
    rng = random.Random(0)
    return fmean([decoder.write(*example(rng)).steps for _ in range(30)][-10:])


def copied(letters):
    def example(rng):
        value = word(rng, letters)
        return f"{word(rng, letters, 3)}: {value}.", {"note": value}, NOTE

    return example


def repeated(rng):
    return "Go", " ".join([word(rng, size=20)] * 4)


def quoted(rng):
    text = word(rng, size=40)
    return f"Repeat {text} now", text


def habitual(rng):
    nullable = {"type": ["string", "null"]}
    schema = record(size={"enum": ["small", "large"]}, a=nullable, b={"type": "array"})
    return word(rng), {"size": "large", "a": None, "b": []}, schema


def salted(rng):
    return word(rng), "the same long reply, every time", None, "tenant"


def listed(rng):
    return (
        word(rng),
        {key: rng.choice("xy") for key in "abc"},
        record(**{key: {"enum": ["x", "y"]} for key in "abc"}),
    )


@pytest.mark.parametrize(
    ("source", "example", "share"),
    [
        (DraftSource.PROMPT, quoted, 0.3),
        (DraftSource.ANSWER, repeated, 0.5),
        (DraftSource.ARCHIVE, salted, 0.2),
        (DraftSource.STRUCTURE, habitual, 0.4),
        (DraftSource.OPTIONS, listed, 0.6),
        *((DraftSource.COPIES, copied(letters), 0.5) for letters in (LATIN, GREEK, HAN)),
    ],
)
def test_each_source_saves_steps_alone(source, example, share):
    without = steps_once_learned(Decoder(BYTES, []), example)
    assert steps_once_learned(Decoder(BYTES, [source]), example) < share * without


def test_what_a_voided_probe_sampled_is_drafted_when_the_answer_gets_there():
    drafter = Decoder(BYTES).memory.drafter(list(b"xabcdefg, xa"), None, None, True)
    drafter.grow(tree := drafter.look(), Room(32, 256, 99), Prices())
    drafter.rehearse(list(tree.descendants())[3], ord("!"))
    drafter.catch_up(list(b"?bcde"))
    assert ord("!") in drafter.look().chances


def test_a_source_that_keeps_failing_stops_drafting():
    decoder, rng = Decoder(BYTES), random.Random(0)
    drafted = [decoder.write(LATIN * 2, word(rng, size=40)).drafts for _ in range(10)]
    first, last = (sum(map(len, drafts)) for drafts in (drafted[0], drafted[-1]))
    assert last < first / 4


def test_both_booleans_are_tried_in_one_step_only_where_there_can_be_forks():
    def example(rng):
        return (
            "Go",
            {key: rng.random() < 0.5 for key in "abc"},
            record(**{key: {"type": "boolean"} for key in "abc"}),
        )

    forked, chained = (Decoder(BYTES, block_size=size) for size in (1, None))
    assert steps_once_learned(forked, example) < 0.7 * steps_once_learned(chained, example)


@pytest.mark.parametrize("schema", [None, NOTE, {"type": "object"}, {"type": "array"}])
@pytest.mark.parametrize(("earlier", "later"), [(None, None), ("", ""), ("a", "b"), ("a", None)])
def test_no_text_reaches_another_salt(schema, earlier, later):
    """Two engines see other secrets, in the same shape. The drafts that follow are the same."""

    def value(secret, number):
        if schema == {"type": "object"}:
            return {secret: number}
        return {None: secret, "array": [secret, number], "object": {"note": secret}}[
            schema and schema["type"]
        ]

    secrets, drafts = [("qrstuvw", 4567), ("hijklmn", 8923)], []
    for secret in secrets:
        decoder = Decoder(BYTES)
        for _ in range(5):
            decoder.write("Go", value(*secret), schema, earlier)
        drafts.append(decoder.write("Go", value(*secrets[0]), schema, later).drafts)
    assert drafts[0] == drafts[1]


def test_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(memory, "MOST_CONSTRAINTS", 3)
    monkeypatch.setattr(memory, "MOST_SALTS", 2)
    monkeypatch.setattr(structure, "MOST_PLACES", 4)
    monkeypatch.setattr(repeats, "PROMPT_TOKENS", 50)
    decoder, rng = Decoder(BYTES), random.Random(0)
    for n in range(40):
        value = {word(rng): word(rng) for _ in range(3)}
        decoder.write("Go", value, record(**dict.fromkeys(value, string(20))), f"salt {n // 8}")
    kept = decoder.memory
    assert [len(habits._counts) for habits in kept._structures.values()] == [4] * 3
    assert [len(archive.text) for archive in kept._archives.values()] == [50] * 2


@pytest.mark.parametrize("seed", range(30))
def test_a_tree_fits_its_room_and_its_grammar_and_leaves_that_as_it_was(seed):
    rng, decoder = random.Random(seed), Decoder(BYTES)
    prompt = "".join(rng.choices(["Ab", " ", "12", ".", ": ", '"', "é", "\n", "x@y", ","], k=seed))
    schema = record(
        a=string(6), b={"type": "integer"}, c={"enum": ["é", None]}, d={"type": "array"}
    )
    grammar, output = decoder.grammar(schema), []
    drafter = decoder.memory.drafter(list(prompt.encode()), grammar, None, jumps=seed % 3 > 0)

    def check(parent, before, end):
        """Returns the tokens that the drafts below `parent` compute."""
        tokens = 0
        for n, draft in enumerate(parent.children):
            path = before + draft.tokens
            assert grammar.validate_tokens(path) == path and BYTES.eos not in path
            assert len(prompt.encode()) + len(output) + len(path) <= end
            again = (len(prompt.encode()) + len(output) + len(before)) % 4 if n else 0
            tokens += again + len(draft.tokens) + check(draft, path, end)
        return tokens

    while not grammar.matcher.ended and len(output) < 60:
        drafter.catch_up(output)
        rows, tokens = rng.randint(0, 12), rng.randint(0, 40)
        end = len(prompt.encode()) + len(output) + rng.randint(0, 30)
        drafter.grow(
            tree := drafter.look(), Room(rows, tokens, end, 4), rng.choice([CHEAP, Prices()])
        )
        assert grammar.matcher.tokens == output
        assert check(tree, [], end) <= tokens and len(list(tree.descendants())) <= rows
        allowed = [token for token in range(BYTES.size) if grammar.validate_tokens([token])]
        drafted = [draft.tokens[0] for draft in tree.children]
        output.append(rng.choice(drafted if drafted and rng.random() < 0.6 else allowed))
        grammar.consume_prefix(output[-1:])


def test_a_request_that_cannot_jump_gets_its_forced_tokens_as_drafts():
    decoder = Decoder(BYTES, [])
    grammar = decoder.grammar({"const": "certain"})
    grammar.consume_prefix(list(b'"'))
    drafter = decoder.memory.drafter([], grammar, None, jumps=False)
    drafter.grow(tree := drafter.look(), Room(32, 256, 99), CHEAP)
    assert [draft.tokens for draft in tree.descendants()] == [[byte] for byte in b'certain"']


def test_thoughts_are_drafted_as_prose_and_the_answer_as_json():
    decoder, (start, end) = Decoder(BYTES), b"<>"
    grammar = decoder.grammar(NOTE)
    grammar.matcher = ThinkingMatcher(Thinking(start, end, True), grammar.matcher.parser, BYTES)
    answer = [*b"so it goes, " * 6, end, *b'{"note": "x"}', BYTES.eos]
    trees = decoder.decode([start], answer, grammar).trees
    kinds = [tree.place.kind for tree in trees]
    assert set(kinds[1:10]) == {Kind.PROSE} and Kind.PROSE not in kinds[-2:]
    assert len(trees) < 30
