"""Every way to write a `$ref` means the same in a tool's schema, whatever the format of a call."""

import json

import pytest

from triton_stencil.chat.references import without_references
from triton_stencil.constraints.grammar.xml_values import readings

CODE = {"enum": ["12", "34"]}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
# A reference to CODE, and what the root needs for it to resolve.
SPELLINGS = {
    "pointer": ("#/$defs/code", {"$defs": {"code": CODE}}),
    "escaped": ("#/$defs/a~1b~0c%20d", {"$defs": {"a/b~c d": CODE}}),
    "index": ("#/$defs/both/anyOf/1", {"$defs": {"both": {"anyOf": [{"type": "null"}, CODE]}}}),
    "anchor": ("#code", {"$defs": {"x": {"$anchor": "code", **CODE}}}),
    "old anchor": ("#code", {**DRAFT_7, "definitions": {"x": {"$id": "#code", **CODE}}}),
    "undeclared draft 4": ("#code", {"definitions": {"x": {"id": "#code", **CODE}}}),
    "id": ("code.json", {"$defs": {"x": {"$id": "code.json", **CODE}}}),
    "pointer under an id": (
        "inner.json",
        {
            "$defs": {
                "code": {"type": "integer"},
                "x": {"$id": "inner.json", "$ref": "#/$defs/code", "$defs": {"code": CODE}},
            }
        },
    ),
}


@pytest.fixture(params=SPELLINGS)
def schema(request):
    reference, rest = SPELLINGS[request.param]
    properties = {"id": {"$ref": reference}, "all": {"type": "array", "items": {"$ref": reference}}}
    return {"type": "object", "properties": properties, "required": ["id", "all"], **rest}


@pytest.mark.parametrize("style", ["json", "qwen_xml"])
@pytest.mark.parametrize("engine", ["llguidance", "xgrammar"])
def test_the_grammar_follows_it(served, schema, style, engine):
    def call(one, other):
        if style == "json":
            return f"a<f>{json.dumps({'id': one, 'all': [other]})}</f>"
        members = {"id": one, "all": json.dumps([other])}
        inside = "".join(f"<parameter={k}>\n{text}\n</parameter>\n" for k, text in members.items())
        return f"a<f>{inside}</f>"

    start = {
        "llguidance": {"type": "const_string", "value": "a"},
        "xgrammar": {"type": "grammar", "grammar": 'root ::= "a"'},
    }[engine]
    content = {"type": "json_schema", "json_schema": schema, "style": style}
    elements = [start, {"type": "tag", "begin": "<f>", "content": content, "end": "</f>"}]
    tag = {"type": "structural_tag", "format": {"type": "sequence", "elements": elements}}
    tool = served("structural_tag", json.dumps(tag))
    assert (tool.plan.format == "lark") == (engine == "llguidance")
    assert tool.allows(call("12", "34"))
    assert not tool.allows(call("56", "34")) and not tool.allows(call("12", "56"))


def test_the_xml_reader_takes_a_type_from_it(schema):
    _, first = next(readings("<parameter=id>\n12\n</parameter>", 0, "qwen_xml", schema))
    assert json.loads(first) == {"id": "12"}


def test_vllms_parsers_are_shown_its_target(schema):
    properties = without_references(schema)["properties"]
    assert properties["id"]["enum"] == properties["all"]["items"]["enum"] == CODE["enum"]
