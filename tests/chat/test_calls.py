"""Calls in each family's format: the grammar allows them, and the reader gives them back."""

import json
import random
from decimal import Decimal
from functools import cache
from types import SimpleNamespace

import pytest
import xgrammar
from mistral_common.guidance.grammar_factory import GrammarFactory
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from mistral_common.tokens.tokenizers.tekken import Tekkenizer

from support.models import tiny_mistral
from triton_stencil import compat, exact_json
from triton_stencil.chat import tools
from triton_stencil.chat.calls import CallReader
from triton_stencil.chat.family import Family
from triton_stencil.constraints.compile import checker
from triton_stencil.constraints.grammar.tokens import spell
from triton_stencil.constraints.samples import RandomWriter
from triton_stencil.constraints.types import Constraint
from triton_stencil.engine.delta import Delta
from triton_stencil.errors import Violation
from triton_stencil.matching.plan import JsonStyle
from triton_stencil.matching.vocabulary import TokenTable, Vocabulary
from triton_stencil.request.chat import ChatFields
from triton_stencil.request.spellings import ConstraintSpec

# The first ones have the ids that they have in Mistral's test tokenizer.
SPECIALS = [token["token_str"] for token in Tekkenizer.DEPRECATED_SPECIAL_TOKENS] + ["[ARGS]"]
SPECIALS += ["<think>", "</think>", "<tool_call>", "</tool_call>", "<|open|>", "<|close|>"]
SPECIALS += ["<|sep|>", "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"]
SPECIALS += ["<|plamo:tag|>", "<|python_tag|>"]
SPECIALS += ["<|tool_call>", "<tool_call|>", '<|"|>', "<|tool_call_start|>", "<|tool_call_end|>"]
SPECIALS += ["<|start|>", "<|end|>", "<|channel|>", "<|message|>", "<|constrain|>"]
SPECIALS += ["<|python_start|>", "<|python_end|>"]
TOKENS = [*(text.encode() for text in SPECIALS), *(bytes([byte]) for byte in range(256))]
VOCABULARY = Vocabulary.from_table(TokenTable(TOKENS, range(len(SPECIALS)), SPECIALS.index("</s>")))
TOKENIZER = SimpleNamespace(get_added_vocab=lambda: SPECIALS)

PARSERS = [
    *["hermes", "longcat", "llama3_json", "kimi_k2", "deepseek_v3", "deepseek_v31", "plamo3"],
    *["qwen3_coder", "mimo", "glm47", "hy_v4", "minimax_m2", "kimi_k3"],
    *["deepseek_v32", "deepseek_v4", "deepseek_v41"],
    *["gemma4", "lfm2", "pythonic", "llama4_pythonic", "openai", "mistral"],
]
SAVE = {
    "type": "object",
    "properties": {
        "text": {"type": "string"},
        "amount": {"type": "number"},
        "tags": {"type": "array", "items": {"type": "string"}, "maxItems": 2},
        "note": {"type": ["string", "null"]},
        "urgent": {"type": "boolean"},
    },
    "required": ["text"],
}
SCHEMAS = {"save": SAVE, "save_all": None}
LONG = Decimal("12345678901234567890.123456789")
EXACT = {"type": "object", "properties": {"n": {"const": LONG}}, "required": ["n"]}


def plan(parser, choice="auto", answer=None, schemas=SCHEMAS, tokenizer=TOKENIZER, **fields):
    functions = [
        {"name": name, **({"parameters": exact_json.dumps(schema)} if schema else {})}
        for name, schema in schemas.items()
    ]
    listed = [{"type": "function", "function": function} for function in functions]
    chat = ChatFields.model_validate({"tools": listed, "tool_choice": choice, **fields})
    spec = answer and ConstraintSpec(Constraint(*answer), "response_format")
    return tools.plan_calls(chat, spec, Family(tokenizer, VOCABULARY, parser, None), JsonStyle())


@cache
def walker(constraint):
    return RandomWriter(constraint, VOCABULARY)


def allows(call_plan, text):
    parser = walker(call_plan.spec.constraint)._new_parser()
    return all(map(parser.consume, spell(text, VOCABULARY))) and parser.is_whole()


def read(call_plan, pieces):
    """The content, each call's name and arguments, and whether the final check passes."""
    reader, whole = CallReader(call_plan, TOKENIZER), Delta()
    for number, piece in enumerate(pieces, 1):
        text, new = reader.read(piece, number == len(pieces))
        assert len({entry["index"] for entry in new}) == len(new)
        whole.extend(Delta(text=text, tool_calls=new))
    content = whole.text
    calls = [(c["function"]["name"], c["function"]["arguments"]) for c in whole.tool_calls]
    try:
        for spec, text in reader.to_check():
            checker(spec.constraint, VOCABULARY)(text)
    except Violation:
        return content, calls, False
    return content, calls, True


def values(call_plan, text):
    content, calls, passes = read(call_plan, [text])
    assert passes and read(call_plan, [*text, ""]) == (content, calls, passes)
    return content, [(name, exact_json.loads(arguments)) for name, arguments in calls]


def chunks(text, chance):
    cuts = sorted(chance.choices(range(len(text) + 1), k=chance.randrange(1, 30)))
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def assert_any_chunking_agrees(call_plan, chance):
    texts = [text for _ in range(8) if (text := walker(call_plan.spec.constraint).walk())]
    results = [read(call_plan, [text]) for text in texts]
    assert any(passes and (calls or not call_plan.required) for _, calls, passes in results)
    for text, (content, calls, passes) in zip(texts, results, strict=True):
        assert passes or walker(call_plan.spec.constraint)._plan.withhold, text
        assert read(call_plan, [*text, ""]) == (content, calls, passes), text
        for end in chance.choices(range(len(text)), k=12):
            cut_content, cut_calls, _ = cut = read(call_plan, [text[:end]])
            assert read(call_plan, chunks(text[:end], chance)) == cut, text[:end]
            assert cut_calls[:-1] == calls[: len(cut_calls)][:-1]
            if cut_calls:
                name, arguments = calls[len(cut_calls) - 1]
                assert cut_calls[-1][0] == name and arguments.startswith(cut_calls[-1][1])
            assert not any(mark in cut_content for mark in call_plan.marks), text[:end]


@pytest.mark.parametrize("choice", ["required", "auto"])
@pytest.mark.parametrize("parser", PARSERS)
def test_any_chunking_of_a_whole_or_cut_answer_reads_the_same(parser, choice):
    call_plan = plan(parser, choice)
    assert call_plan.streams and walker(call_plan.spec.constraint)._plan.format == "lark"
    assert_any_chunking_agrees(call_plan, random.Random(parser))


@pytest.mark.parametrize("family", ["minimax_m3", "cohere", "exaone"])
def test_families_that_only_xgrammar_has_a_tag_for(family, monkeypatch):
    def tag(_, tool, required):
        choice = "required" if required else "auto"
        built = xgrammar.get_model_structural_tag(family, [tool], choice, reasoning=False)
        return built.model_dump()["format"]

    monkeypatch.setattr(compat.chat, "tool_call_format", tag)
    room = {"type": "object", "properties": {"beds": {"enum": [1, 2]}}, "required": ["beds"]}
    properties = {"rooms": {"type": "array", "items": room, "minItems": 1, "maxItems": 2}}
    schema = {"type": "object", "properties": properties, "required": ["rooms"]}
    call_plan = plan(f"only {family}", "required", schemas={"book": schema})
    assert_any_chunking_agrees(call_plan, random.Random(family))


def test_mistrals_grammar(tmp_path):
    tiny_mistral(tmp_path / "model", "v13")
    factory = GrammarFactory(MistralTokenizer.from_file(tmp_path / "model" / "tekken.json"))
    tokenizer = SimpleNamespace(supports_grammar=True, grammar_factory=factory)
    for choice, answer in [("required", None), ("auto", None), ("auto", ("json", "{}"))]:
        call_plan = plan("mistral", choice, answer, tokenizer=tokenizer)
        assert walker(call_plan.spec.constraint)._plan.format == "lark"
        assert_any_chunking_agrees(call_plan, random.Random(choice))
    text = f"Sure.[TOOL_CALLS]save[ARGS]{AS_JSON}[TOOL_CALLS] save_all[ARGS] {{}}\n"
    call_plan = plan("mistral", tokenizer=tokenizer)
    assert allows(call_plan, text)
    assert values(call_plan, text) == ("Sure.", [("save", WANTED), ("save_all", {})])
    assert values(call_plan, "[TOOL_CALLS] is a token") == ("[TOOL_CALLS] is a token", [])
    exact = plan("mistral", "required", schemas={"f": EXACT}, tokenizer=tokenizer)
    assert allows(exact, f'[TOOL_CALLS]f[ARGS]{{"n": {LONG}}}')
    many = plan("mistral", schemas={f"f{n}": EXACT for n in range(512)}, tokenizer=tokenizer)
    assert walker(many.spec.constraint)._plan.format == "lark"


def qwen(name, **arguments):
    inside = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in arguments.items())
    return f"<tool_call>\n<function={name}>\n{inside}</function>\n</tool_call>"


def hermes(name, arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


TEXT = ' 12 "é"\\ </parameter> and </function>\n'
TAGS = ["</parameter>\n</function>", "}"]
WANTED = {"text": TEXT, "amount": LONG, "tags": TAGS, "note": None, "urgent": True}
AS_JSON = exact_json.dumps(WANTED, ensure_ascii=False)
AS_XML = {k: v if k == "text" else exact_json.dumps(v) for k, v in WANTED.items()}


def elements(pattern):
    kinds = ["string", "number", "array", "null", "boolean"]
    return "".join(
        pattern.format(key=key, value=value, kind=kind, is_string=json.dumps(kind == "string"))
        for (key, value), kind in zip(AS_XML.items(), kinds, strict=True)
    )


# As each family's chat template writes two calls after a sentence.
WRITTEN = {
    "hermes": f"Sure.\n{hermes('save', AS_JSON)}\n{hermes('save_all', '{}')}",
    "llama3_json": f'Sure.<|python_tag|>{{"name": "save", "parameters": {AS_JSON}}}; '
    '{"name": "save_all", "parameters": {}}',
    "kimi_k2": "Sure.<|tool_calls_section_begin|><|tool_call_begin|>functions.save:0"
    f"<|tool_call_argument_begin|>{AS_JSON}<|tool_call_end|><|tool_call_begin|>"
    "functions.save_all:1<|tool_call_argument_begin|>{}<|tool_call_end|><|tool_calls_section_end|>",
    "qwen3_coder": f"Sure.\n\n{qwen('save', **AS_XML | {'note': None, 'urgent': True})}\n"
    + qwen("save_all"),
    "mimo": "Sure.<tool_call><function=save>"
    + elements("<parameter={key}>{value}</parameter>")
    + "</function></tool_call><tool_call><function=save_all></function></tool_call>",
    "glm47": "Sure.\n<tool_call>save\n"
    + elements("<arg_key>{key}</arg_key>\n<arg_value>{value}</arg_value>\n")
    + "</tool_call>\n<tool_call>save_all</tool_call>",
    "minimax_m2": 'Sure.\n<minimax:tool_call>\n<invoke name="save">\n'
    + elements('<parameter name="{key}">{value}</parameter>\n')
    + '</invoke>\n<invoke name="save_all">\n</invoke>\n</minimax:tool_call>',
    "deepseek_v4": 'Sure.\n\n<｜DSML｜tool_calls>\n<｜DSML｜invoke name="save">\n'
    + elements('<｜DSML｜parameter name="{key}" string="{is_string}">{value}</｜DSML｜parameter>\n')
    + '</｜DSML｜invoke>\n<｜DSML｜invoke name="save_all">\n\n</｜DSML｜invoke>\n'
    "</｜DSML｜tool_calls>",
    "gemma4": "Sure.<|tool_call>call:save{amount:" + f'{LONG},note:null,tags:[<|"|>{TAGS[0]}<|"|>,'
    f'<|"|>}}<|"|>],text:<|"|>{TEXT}<|"|>,urgent:true}}<tool_call|>'
    "<|tool_call>call:save_all{}<tool_call|><|tool_response>",
    "lfm2": f"Sure.<|tool_call_start|>[save(text={TEXT!r}, amount={LONG}, tags={TAGS}, "
    "note=None, urgent=True), save_all()]<|tool_call_end|>",
    "kimi_k3": "<|open|>response<|sep|>Sure.<|close|>response<|sep|><|open|>tools<|sep|>"
    '<|open|>call tool="save" index="1"<|sep|>'
    + elements('<|open|>argument key="{key}" type="{kind}"<|sep|>{value}<|close|>argument<|sep|>')
    + '<|close|>call<|sep|><|open|>call tool="save_all" index="2"<|sep|><|close|>call<|sep|>'
    "<|close|>tools<|sep|><|close|>message<|sep|>",
}


@pytest.mark.parametrize("parser", WRITTEN)
def test_a_familys_own_spelling_keeps_every_value(parser):
    call_plan, text = plan(parser), WRITTEN[parser]
    assert allows(call_plan, text)
    assert values(call_plan, text) == ("Sure.", [("save", WANTED), ("save_all", {})])
    assert not allows(plan(parser, parallel_tool_calls=False), text)


@pytest.mark.parametrize("parser", ["hermes", "qwen3_coder"])
def test_a_string_streams_and_may_hold_the_end_of_a_call(parser):
    words = "it ends with </tool_call> here"
    as_json = json.dumps({"text": "", "note": words})
    text = hermes("save", as_json) if parser == "hermes" else qwen("save", text="", note=words)
    call_plan = plan(parser)
    assert values(call_plan, text) == ("", [("save", {"text": "", "note": words})])
    assert parser == "hermes" or allows(call_plan, text)
    _, (entry,) = CallReader(call_plan, TOKENIZER).read(text.partition(" here")[0], False)
    assert entry["function"]["arguments"] == as_json.partition(" here")[0]


def test_a_cut_call_leaves_no_markup_and_keeps_the_calls_before_it():
    first, call_plan = hermes("save_all", "{}"), plan("hermes", "required")
    second = hermes("save", '{"text": "abc"}')
    for end in range(1, second.index("abc")):
        content, calls, passes = read(call_plan, [f"{first}\n{second[:end]}"])
        assert (content, calls[0], passes) == ("", ("save_all", "{}"), False)


def test_kimis_ids_are_the_ones_that_it_wrote():
    _, entries = CallReader(plan("kimi_k2"), TOKENIZER).read(WRITTEN["kimi_k2"], True)
    assert [entry["id"] for entry in entries] == ["functions.save:0", "functions.save_all:1"]


@pytest.mark.parametrize(
    ("choice", "text"),
    [
        ("auto", '<tool_call>{"name": "save_all", "arguments": {}}</tool_call>'),
        ("auto", '<tool_call> \n{"name": "save","arguments": {"text": ""}\n} </tool_call>\n'),
        ("required", hermes("save_all", "{}") + "\n"),
        ("required", hermes("save_all", "{}") * 2),
        ("required", "\n\n".join([hermes("save_all", "{}")] * 2)),
    ],
    ids=range(5),
)
def test_whitespace_in_hermes_markup_decides_nothing(choice, text):
    call_plan = plan("hermes", choice)
    content, calls = values(call_plan, text)
    assert allows(call_plan, text) and (content, len(calls)) == ("", text.count("<tool_call>"))


@pytest.mark.parametrize("parser", ["hermes", "llama3_json", "deepseek_v4", "gemma4", "lfm2"])
def test_an_answer_beside_tools_is_content(parser):
    call_plan = plan(parser, answer=("json", '{"type": "object"}'))
    for text in ('{"name": "save"}', '{"name": "Bob", "parameters": {}}', '{"a": "<tool_call>"}'):
        assert values(call_plan, f"\n{text}") == (text, [])
    assert allows(call_plan, '\n{"a": 1}')
    assert values(plan(parser, answer=("choice", '["<", "\\n"]')), "<") == ("<", [])


def test_only_a_list_of_calls_is_one_in_python():
    call_plan = plan("llama4_pythonic")
    for text in ("[save] it", "[1, 2]", "[save_all", "Call [save_all()]"):
        assert allows(call_plan, text) and values(call_plan, text) == (text, [])
    for text in ("\n[save_all()]", "<|python_start|>[save_all()]<|python_end|>"):
        assert allows(call_plan, text) and values(call_plan, text) == ("", [("save_all", {})])
    assert not allows(call_plan, "[save()]") and not allows(call_plan, "[other()]")


def test_llamas_calls_may_give_their_type():
    text = '<|python_tag|>{"type": "function", "name": "save_all", "parameters": {}}'
    assert allows(plan("llama3_json"), text) and not allows(plan("llama3_json"), text[:-2] + "1}")
    assert values(plan("llama3_json"), text) == ("", [("save_all", {})])


@pytest.mark.parametrize(
    "to",
    [
        " to=functions.save_all<|channel|>commentary json",
        "<|channel|>commentary to=functions.save_all <|constrain|>json",
        "<|channel|>analysis to=functions.save_all",
    ],
)
def test_harmonys_headers_and_its_words_before_a_call(to):
    text = f"<|channel|>commentary<|message|>Sure.<|end|><|start|>assistant{to}<|message|>{{}}"
    assert allows(plan("openai"), text)
    assert values(plan("openai"), text) == ("Sure.", [("save_all", {})])


def test_free_text_is_kept_whole():
    text = "\n a <tool b <\n"
    assert values(plan("hermes"), text) == (text, [])
    assert values(plan("hermes"), f"a\n{hermes('save_all', '{}')}\nb")[0] == "a\nb"


@pytest.mark.parametrize("parser", ["hermes", "qwen3_coder", "gemma4", "lfm2"])
def test_a_long_number_in_a_schema_holds(parser):
    call_plan = plan(parser, "required", schemas={"f": EXACT}, parallel_tool_calls=False)
    assert values(call_plan, walker(call_plan.spec.constraint).walk())[1] == [("f", {"n": LONG})]
