"""Gemma's and Python's notations: any value can be written, is read back, and fits its schema."""

import json
import random

import jsonschema
import pytest

from support.schemas import record
from triton_stencil.constraints.compile import checker
from triton_stencil.constraints.grammar.literal_values import readings
from triton_stencil.constraints.grammar.tokens import spell
from triton_stencil.constraints.samples import RandomWriter
from triton_stencil.constraints.types import Constraint
from triton_stencil.errors import Violation
from triton_stencil.matching.vocabulary import TokenTable, Vocabulary

GEMMA, PYTHON = NOTATIONS = "gemma_literal", "python_literal"
QUOTE = '<|"|>'
TOKENS = [*(bytes([byte]) for byte in range(256)), QUOTE.encode(), b"<eos>"]
VOCABULARY = Vocabulary.from_table(TokenTable(TOKENS, [256, 257], 257))
PIECES = [*"ab :=,'\"\\{}[]()<|é\n\t1", "😀", "True", "null"]


def writer_of(schema, notation, engine="lark"):
    elements = [{"type": "json_schema", "json_schema": schema, "style": notation}]
    elements += [{"type": "grammar", "grammar": 'root ::= ""'}] * (engine != "lark")
    tag = {"format": {"type": "sequence", "elements": elements}}
    constraint = Constraint("structural_tag", json.dumps(tag))
    writer = RandomWriter(constraint, VOCABULARY)
    assert writer._plan.format == engine
    return writer, checker(constraint, VOCABULARY)


def allows(writer, text):
    parser = writer._new_parser()
    return all(map(parser.consume, spell(text, VOCABULARY))) and parser.is_whole()


def random_value(chance, depth):
    def text():
        return "".join(chance.choices(PIECES, k=chance.randrange(5)))

    kinds = [text, text, lambda: chance.choice([None, True, False, 0, -12, 2.5, 1e-9])]
    if depth:
        kinds.append(lambda: [random_value(chance, depth - 1) for _ in range(chance.randrange(3))])
        kinds.append(lambda: {text(): random_value(chance, depth - 1) for _ in range(2)})
    return chance.choice(kinds)()


def in_gemma(value):
    if isinstance(value, dict):
        keys = [key if key.isalnum() else in_gemma(key) for key in value]
        return "{" + ",".join(map("{}:{}".format, keys, map(in_gemma, value.values()))) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(in_gemma, value))}]"
    return QUOTE + value + QUOTE if isinstance(value, str) else json.dumps(value)


@pytest.mark.parametrize("notation", NOTATIONS)
def test_any_value_can_be_written_and_is_read_back(notation):
    writer, check = writer_of({"type": "object", "additionalProperties": True}, notation)
    chance = random.Random(notation)
    for _ in range(150):
        value = {"a b": random_value(chance, 2), "é": random_value(chance, 2)}
        spelled = (f"{key}={chance.choice([repr, json.dumps])(one)}" for key, one in value.items())
        text = in_gemma(value) if notation == GEMMA else f"({', '.join(spelled)})"
        assert allows(writer, text), text
        check(text)
        ((end, as_json),) = readings(text, 0, notation)
        assert (end, json.loads(as_json)) == (len(text), value)


SCHEMAS = [
    record(),
    record(z={"enum": ["", "it's", 'a"b', 1, None]}, a={"type": "integer", "multipleOf": 5}),
    record(
        s={"type": "string", "minLength": 2, "maxLength": 3}, d={"format": "date", "type": "string"}
    ),
    record(**{"a:b": {"const": [{"k": "v"}]}, "c=d": {"type": "string", "pattern": "^[a'\"]+$"}}),
    {
        "type": "object",
        "properties": {"next": {"$ref": "#"}, "n": {"type": "boolean"}},
        "additionalProperties": False,
    },
    {
        "type": "object",
        "patternProperties": {"^x[0-9]$": {"type": "null"}},
        "additionalProperties": False,
        "maxProperties": 1,
    },
    {"oneOf": [record(a={"const": 1}), record(ab={"not": {"const": ""}, "type": "string"})]},
]


@pytest.mark.parametrize("notation", NOTATIONS)
@pytest.mark.parametrize("schema", SCHEMAS, ids=range(len(SCHEMAS)))
def test_all_that_can_be_written_fits_the_schema(schema, notation):
    writer, check = writer_of(schema, notation)
    assert writer._plan.withhold == ("patternProperties" in schema)
    texts = [text for _ in range(15) if (text := writer.walk())]
    assert texts
    loose, _ = writer_of(schema, notation, engine="structural_tag")
    for text in texts:
        check(text)
        ((_, as_json),) = readings(text, 0, notation)
        jsonschema.validate(json.loads(as_json), schema)
    assert any(allows(loose, text) for text in texts) or schema is SCHEMAS[3]


def test_the_final_check_reads_the_notation():
    _, check = writer_of(record(n={"type": "integer"}), GEMMA)
    for text in ("{n:1.5}", "{n:1", "{n:1}}", f"{{n:{QUOTE}1{QUOTE}}}"):
        with pytest.raises(Violation):
            check(text)
