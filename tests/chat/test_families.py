"""Each family on its real template: a turn that it renders is allowed, and is read back."""

import json
from importlib import import_module
from operator import eq
from typing import NamedTuple

import pytest
from mistral_common.protocol.instruct.chunk import ThinkChunk
from mistral_common.protocol.instruct.messages import AssistantMessage

from support.families import real_tokenizer, template
from support.models import tiny_mistral
from support.schemas import named, record, tool
from support.turns import ASK, Turn, config, vocabulary_of
from triton_stencil import compat
from triton_stencil.chat.call_writer import write_calls
from triton_stencil.chat.family import Family
from triton_stencil.constraints.closing.completer import Completer
from triton_stencil.constraints.closing.cuts import Cutter
from triton_stencil.engine.closed import closed_places
from triton_stencil.engine.outputs import Edit
from triton_stencil.engine.thought_track import ThoughtTrack
from triton_stencil.engine.values import values_of
from triton_stencil.errors import InvalidRequest

THOUGHTS = 'The user wants {"a": 1}, so\n\nI call save.'
TEXT = 'He said "no" to <b>é & 日本</b>,\n  {twice}: [1] (12)'
PLACE = record(city={"type": "string"}, floor={"type": ["integer", "null"]})
SAVE = record(
    text={"type": "string"},
    code={"type": "string", "pattern": "^[0-9]+$"},
    amount={"type": "number", "maximum": 10},
    places={"type": "array", "items": {"$ref": "#/$defs/place"}},
)
SAVE["properties"] |= {"urgent": {"type": "boolean"}, "mode": {"enum": ["a b", "a"]}}
SAVE["$defs"] = {"place": PLACE}
TOOLS = [tool("save", SAVE), tool("save_all", record())]
for one in TOOLS:
    one["function"]["description"] = "Saves."
FIRST = {
    "text": TEXT,
    "urgent": True,
    "code": "007",
    "amount": -1.5e-07,
    "places": [{"city": "}, ]", "floor": None}, {"city": "", "floor": 3}],
    "mode": "a b",
}
# Some templates write strings without escaping them.
ESCAPES = {"text": "it's C:\\new\t\\u0041", "code": "1", "amount": 0, "places": []}
ANSWER = {"response_format": {"type": "json_schema", "json_schema": {"schema": PLACE}}}
CITY = '{"city": "Cork", "floor": 2}'


class Row(NamedTuple):
    parser: str
    # What ends a turn in the rendered text.
    end: str
    thinks: bool = True
    parallel: bool = True
    escapes: bool = True
    vocabulary: str | None = None


QWEN = Row("qwen3_coder", "<|im_end|>")
GEMMA = Row("gemma4", "<turn|>")
HARMONY = Row("openai", "<|call|>", parallel=False, vocabulary="gpt-oss")
LLAMA = Row("llama3_json", "<|eot_id|>", thinks=False, parallel=False, vocabulary="llama3")
DEEPSEEK_END = "<｜end▁of▁sentence｜>"
ROWS = {
    "qwen3": Row("hermes", "<|im_end|>"),
    **dict.fromkeys(["qwen3_5_think", "qwen3_5_nothink", "qwen3_6", "qwen3_8"], QWEN),
    **{f"nemotron_3_{size}": QWEN for size in ("nano", "super", "ultra", "5_lightning")},
    **dict.fromkeys(["gemma4", "gemma4_v5"], GEMMA),
    "gemma4_v2": GEMMA._replace(thinks=False),
    "glm4moe": Row("glm47", "<|user|>"),
    "lfm2_v2": Row("lfm2", "<|im_end|>", thinks=False),
    "lfm2_2_5_v2": Row("lfm2", "<|im_end|>", escapes=False),
    "lfm2_2_5_vl": Row("lfm2", "<|im_end|>"),
    "llama3_1": LLAMA,
    "llama3_2": LLAMA,
    "gptoss": HARMONY,
    # vLLM renders these by code.
    "harmony": HARMONY,
    **{mode: Row(mode, DEEPSEEK_END) for mode in ("deepseek_v32", "deepseek_v4", "deepseek_v41")},
}
CASES = [
    *(pytest.param((name, None), id=name) for name in ROWS),
    *(
        pytest.param((name, row.vocabulary), id=f"{name}-own-vocabulary", marks=pytest.mark.long)
        for name, row in ROWS.items()
        if row.vocabulary
    ),
]


class Model:
    """A family as it is recognised at load, and its renderer."""

    def __init__(self, name, tokenizer, vocabulary):
        self.name, self.row, self._template = name, ROWS[name], None
        model_config = config(model_type="gpt_oss") if name == "harmony" else config()
        if name.startswith("deepseek"):
            module = import_module(f"vllm.tokenizers.{name}")
            tokenizer = getattr(module, f"get_{name}_tokenizer")(tokenizer)
            model_config = config(mode=name)
        elif name != "harmony":
            self._template = template(name)
        self.family = Family.of(tokenizer, vocabulary, self._template, None, None, model_config)

    def turn(self, message, tools=None, **fields):
        """The request, and the text that the model is to write for this message."""
        thinks = fields.get("reasoning_effort") != "none"
        prompt, whole = (self._render(ASK + more, tools, thinks) for more in ([], [message]))
        text = whole[
            next((n for n, same in enumerate(map(eq, prompt, whole)) if not same), len(prompt)) :
        ]
        for end in (self.row.end, "<|return|>"):
            text = text.partition(end)[0]
        return Turn(self.family, prompt, tools=tools, **fields), text

    def _render(self, messages, tools, thinks):
        if self.name == "harmony":
            return render_harmony(messages)
        return self.family.tokenizer.apply_chat_template(
            messages,
            tools=tools,
            chat_template=self._template,
            tokenize=False,
            add_generation_prompt=messages == ASK,
            enable_thinking=thinks,
        )

    def message(self, content="", calls=(), thoughts=THOUGHTS):
        message = {"role": "assistant", "content": content}
        if thoughts and self.row.thinks:
            message |= dict.fromkeys(["reasoning", "reasoning_content", "thinking"], thoughts)
        spelled = dict if self._template else json.dumps
        for number, (name, arguments) in enumerate(calls):
            function = {"name": name, "arguments": spelled(arguments)}
            call = {"id": f"call{number}", "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
        return message


def render_harmony(messages):
    from vllm.entrypoints.openai.parser import harmony_utils as harmony

    parts = harmony.parse_chat_inputs_to_harmony_messages(messages)
    if "tool_calls" in messages[-1] or messages == ASK:
        return harmony.get_encoding().decode(harmony.render_for_completion(parts))
    # As a prompt, an answer would lose the thoughts before it.
    text = "".join(harmony.get_encoding().decode(harmony.get_encoding().render(p)) for p in parts)
    return text.removesuffix("<|end|>")


@pytest.fixture(scope="module", params=CASES)
def model(request, shared_tokenizer):
    name, own = request.param
    tokenizer = own and real_tokenizer(own)
    return Model(name, *((tokenizer, vocabulary_of(tokenizer)) if own else shared_tokenizer))


def test_it_is_recognised(model):
    assert model.family.summary.startswith(f"calls: {model.row.parser}, enforced; thoughts: ")
    assert model.family.thoughts or not model.row.thinks


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_thoughts_and_awkward_calls(model, choice):
    calls = [("save", FIRST), ("save_all", {})] + [("save", ESCAPES)] * model.row.escapes
    for some in [calls] if model.row.parallel else [[call] for call in calls]:
        turn, text = model.turn(model.message(calls=some), TOOLS, tool_choice=choice)
        assert turn.job.plan.format == "lark" and not turn.job.plan.withhold
        assert turn.written(text) == (THOUGHTS * model.row.thinks, "", some)


@pytest.mark.parametrize(
    "call",
    [("save", FIRST | {"amount": 11}), ("save", FIRST | {"code": "x"}), ("save", {}), ("sav", {})],
    ids=["maximum", "pattern", "required", "name"],
)
def test_a_bad_call_cannot_be_written(model, call):
    turn, text = model.turn(model.message(calls=[call]), TOOLS)
    assert turn.refused(text)


@pytest.mark.parametrize("tools", [None, TOOLS], ids=["alone", "beside tools"])
def test_a_schema_holds_after_the_thoughts(model, tools):
    turn, text = model.turn(model.message(CITY), tools, **ANSWER)
    thoughts = THOUGHTS * (THOUGHTS in text)
    assert turn.written(text.rstrip()) == (thoughts, CITY, [])
    assert turn.refused(text.replace('"Cork"', "7")).lstrip().startswith("7")


@pytest.mark.parametrize("tools", [None, TOOLS], ids=["alone", "beside tools"])
def test_free_text_is_read_apart_from_the_thoughts(model, tools):
    turn, text = model.turn(model.message("It is [done]."), tools)
    read = turn.written if tools else turn.read
    assert read(text.rstrip()) == (THOUGHTS * (THOUGHTS in text), "It is [done].", [])


def test_a_named_call_without_thoughts(model):
    message = model.message(calls=[("save", FIRST)], thoughts="")
    turn, text = model.turn(message, TOOLS, tool_choice=named("save"), reasoning_effort="none")
    assert turn.written(text.rstrip()) == ("", "", [("save", FIRST)])


def test_calls_that_we_write_are_in_the_enforced_format(model):
    calls = [("save", FIRST), ("save_all", {})][: 1 + model.row.parallel]
    message = model.message(calls=calls, thoughts="")
    turn, _ = model.turn(message, TOOLS, tool_choice="required", reasoning_effort="none")
    text = write_calls(model.family.call_format.only_calls, calls)
    assert turn.written(text)[2] == calls


def test_a_call_is_closed_within_any_budget_and_its_places_are_named(model):
    turn, text = model.turn(model.message(calls=[("save", FIRST)]), TOOLS, tool_choice="required")
    vocabulary, tokens = model.family.vocabulary, turn.tokens(text)
    track = ThoughtTrack(turn.job.thinking, vocabulary)
    track.read(tokens)
    thoughts, tokens = tokens[: track.answer_start], tokens[track.answer_start :]
    cutter, named_places = Cutter(Completer(turn.constraint, vocabulary), vocabulary), set()
    for room in range(len(tokens) // 2, len(tokens) - 1, 5):
        cutter.read(tokens[:room])
        cut = cutter.at_limit(0, room, may_go_on=False)
        closed = thoughts + tokens[: cut.kept] + cut.added
        assert len(closed) <= len(thoughts) + room
        ((name, arguments),) = turn.read(closed)[2]
        start, following = len(thoughts) + cut.kept, vocabulary.text(tokens[cut.kept : room])
        values = values_of(turn.job, model.family, closed)
        places = closed_places(values, [Edit(start, len(closed), following)], closed, vocabulary)
        pointers = places["cut"] + places["filled"]
        for key, value in arguments.items():
            is_named = any(one.startswith(f"/0/arguments/{key}") for one in pointers)
            assert is_named or (name, value) == ("save", FIRST[key]), (key, arguments, places)
        named_places.update(pointers)
    assert len(named_places) > 2


def test_each_argument_is_traced_to_its_tokens(model):
    turn, text = model.turn(model.message(calls=[("save", FIRST)]), TOOLS)
    tokens = turn.tokens(text)
    written = {
        value.pointer: model.family.vocabulary.text(tokens[value.first : value.last + 1]).decode()
        for value in values_of(turn.job, model.family, tokens)
    }
    assert "save" in written["/0/name"] and "I call" not in written["/0/name"]
    wanted = {"code": "007", "mode": "a b", "urgent": "rue", "places/1/floor": "3"}
    for path, part in wanted.items():
        own = written[f"/0/arguments/{path}"]
        assert [one for one in wanted.values() if one in own.replace('true">', "")] == [part], own


SUMS = 'start: sum\nsum: INT | "(" sum "+" sum ")"\n%import common.INT\n%ignore " "'
PATCH = 'start: "*** Begin" LF line+ "*** End" LF?\nline: ("+" | "-") /(.*)/ LF\n%import common.LF'
WORDS = 'start: item+\nitem: /[a-z]+/ "s" | "(" start ")"'


@pytest.mark.parametrize(
    ("syntax", "definition", "good", "bad"),
    [
        ("lark", SUMS, "(1 + (22 +3))", "(1 + )"),
        ("lark", PATCH, '*** Begin\n+say("é")\n-\n*** End', "*** Begin\n*** End"),
        pytest.param("lark", WORDS, "(cats)dogs", "(cat)", marks=pytest.mark.long),
        ("regex", r'\d+ "[a-z]*"', '12 "ab"', '12 "AB"'),
    ],
    ids=["recursive", "lines", "overlapping", "regex"],
)
def test_a_custom_tools_grammar(model, syntax, definition, good, bad):
    grammar = {"type": "grammar", "grammar": {"syntax": syntax, "definition": definition}}
    tools = [TOOLS[0], {"type": "custom", "custom": {"name": "run", "format": grammar}}]
    texts = [
        model.turn(model.message(calls=[("run", {"input": one})]), TOOLS) for one in (good, bad)
    ]
    (plain, good_text), (_, bad_text) = texts
    if model.row.parser == "lfm2":  # Its template's single quotes are not offered here.
        good_text, bad_text = (
            text.partition("input=")[0]
            + f"input={json.dumps(one, ensure_ascii=False)})]<|tool_call_end|>"
            for text, one in ((good_text, good), (bad_text, bad))
        )
    turn = Turn(model.family, plain.prompt, tools=tools)
    assert turn.written(good_text)[1:] == ("", [("run", good)])
    assert turn.refused(bad_text)
    # xgrammar takes over for overlapping terminals, and its XML has no `True`.
    call = "save", {key: value for key, value in FIRST.items() if key != "urgent"}
    assert turn.written(model.turn(model.message(calls=[call]), TOOLS)[1])[2] == [call]


@pytest.mark.parametrize(
    "version", ["v13", *(pytest.param(old, marks=pytest.mark.long) for old in ("v3", None))]
)
def test_mistral_on_its_own_renderer(version, tmp_path):
    from vllm.tokenizers.mistral import MistralTokenizer

    tiny_mistral(tmp_path / "model", version)
    tokenizer = MistralTokenizer.from_pretrained(tmp_path / "model")
    family = Family.of(tokenizer, vocabulary_of(tokenizer), None, None, None)
    calls = [("save", FIRST), ("save", ESCAPES), ("save_all", {})]
    functions = [{"name": name, "arguments": json.dumps(one)} for name, one in calls]
    thoughts = THOUGHTS * (version == "v13")
    message = AssistantMessage(
        content=[ThinkChunk(thinking=thoughts)] if thoughts else None,
        tool_calls=[{"id": f"abcdefgh{n}", "function": one} for n, one in enumerate(functions)],
    )
    *tokens, _ = tokenizer.instruct.encode_assistant_message(message, False)
    for choice in ("auto", "required"):
        turn = Turn(family, "Hi", tools=TOOLS, tool_choice=choice)
        assert turn.written(tokens) == (thoughts, "", calls)


@pytest.mark.parametrize("own", [False, pytest.param(True, marks=pytest.mark.long)])
def test_llama_4_on_metas_encoder(own, shared_tokenizer):
    from llama_models.datatypes import ToolCall, ToolPromptFormat
    from llama_models.llama3.tool_utils import ToolUtils

    parts = (real := real_tokenizer("llama4"), vocabulary_of(real)) if own else shared_tokenizer
    family = Family.of(*parts, None, None, None, config(model_type="llama4"))
    # The encoder escapes nothing, and writes an object as no parser reads it.
    arguments = FIRST | {"text": "it's (é),\n[1]", "places": []}
    call = ToolCall(call_id="", tool_name="save", arguments=arguments)
    text = ToolUtils.encode_tool_call(call, ToolPromptFormat.python_list)
    assert Turn(family, "Hi", tools=TOOLS).written(text) == ("", "", [("save", arguments)])


def test_kimi_by_its_parsers_formats(shared_tokenizer):
    """No package has Kimi's templates."""
    k2 = Family.of(*shared_tokenizer, "</think><|tool_calls_section_begin|>", None, None)
    call = "<|tool_calls_section_begin|><|tool_call_begin|>functions.save:0"
    call += f"<|tool_call_argument_begin|>{json.dumps(FIRST)}<|tool_call_end|>"
    for end in ("</think>", ""):
        text = f"<think>{THOUGHTS}{end}{call}<|tool_calls_section_end|>"
        assert Turn(k2, "Hi", tools=TOOLS).written(text) == (THOUGHTS, "", [("save", FIRST)])

    k3 = Family.of(*shared_tokenizer, None, None, None, config(mode="kimi_k3"))
    response, close = "<|open|>response<|sep|>", "<|close|>response<|sep|>"
    call = '<|open|>tools<|sep|><|open|>call tool="save_all" index="1"<|sep|><|close|>call<|sep|>'
    call += "<|close|>tools<|sep|><|close|>message<|sep|>"
    for prompt, thoughts in (("<|open|>think<|sep|>", THOUGHTS), (response, "")):
        lead = thoughts and f"{thoughts}<|close|>think<|sep|>{response}"
        called = Turn(k3, prompt, tools=TOOLS).written(f"{lead}Sure.{close}{call}")
        assert called == (thoughts, "Sure.", [("save_all", {})])
        plain = Turn(k3, prompt).read(f"{lead}Sure.{close}<|close|>message<|sep|>")
        assert plain == (thoughts, "Sure.", [])
        assert Turn(k3, prompt, **ANSWER).written(f"{lead}{CITY}<|close|>") == (thoughts, CITY, [])
        assert Turn(k3, prompt, tools=TOOLS, **ANSWER).written(lead + CITY) == (thoughts, CITY, [])


@pytest.mark.parametrize(
    ("prompt", "thoughts"), [("<think>a</think>One,", ""), ("<think>Well,", "two")]
)
def test_a_continued_message_may_be_inside_its_thoughts(shared_tokenizer, prompt, thoughts):
    family = Family.of(*shared_tokenizer, template("qwen3"), None, None)
    messages = [*ASK, {"role": "assistant", "content": "One,"}]
    turn = Turn(family, prompt, messages=messages, continue_final_message=True)
    assert turn.read("two") == (thoughts, "two" * (not thoughts), [])


def test_gemma_thinks_on_after_a_tools_result(shared_tokenizer):
    model = Model("gemma4_v5", *shared_tokenizer)
    result = {"role": "tool", "tool_call_id": "call0", "content": "Saved"}
    messages = [*ASK, model.message(calls=[("save_all", {})]), result]
    prompt = model.family.tokenizer.apply_chat_template(
        messages,
        chat_template=template("gemma4_v5"),
        add_generation_prompt=True,
        tokenize=False,
        enable_thinking=True,
    )
    turn = Turn(model.family, prompt, tools=TOOLS)
    assert turn.written("thought\nso<channel|>Done.") == ("thought\nso", "Done.", [])


def test_a_parser_that_this_vllm_lacks_is_not_chosen(shared_tokenizer, monkeypatch):
    monkeypatch.setattr(compat.chat, "has_tool_parser", lambda name: False)
    for model_type, parser in (("glm4_moe", None), ("lfm2_moe", "lfm2")):
        family = Family.of(*shared_tokenizer, None, None, None, config(model_type=model_type))
        assert family.tool_parser == parser


def test_what_cannot_be_served_is_refused_with_its_remedy(shared_tokenizer):
    def family(template, parser=None):
        return Family.of(*shared_tokenizer, template, parser, None)

    with pytest.raises(InvalidRequest, match=r"Muse.*send text_input"):
        family(template("muse_glimmer")).require_chat()
    unknown = "{{ message.tool_calls }}"
    assert "set tool_call_parser" in family(unknown).summary
    with pytest.raises(InvalidRequest, match="tool_call_parser in model"):
        Turn(family(unknown), "Hi", tools=TOOLS)
    assert Turn(family(unknown), "Hi", tools=TOOLS, tool_choice="required").job.plan
    assert Turn(family(unknown, "hermes"), "Hi", tools=TOOLS).job.plan
    with pytest.raises(InvalidRequest, match="reasoning_parser in model"):
        Turn(family("</my:think>"), "Hi<my:think>\n", **ANSWER)
    assert Turn(family("</my:think>"), "Hi<my:think></my:think>", **ANSWER).job.plan


def test_a_word_after_a_number_in_xml_ends_it_by_a_retraction(shared_tokenizer):
    family = Family.of(*shared_tokenizer, None, "qwen3_coder", None)
    turn = Turn(family, "Hi", tools=[tool("wait", record(days={"type": "integer"}))])
    matcher = turn.matcher()
    assert all(
        map(matcher.consume, turn.tokens("<tool_call>\n<function=wait>\n<parameter=days>\n6"))
    )
    (word,) = turn.tokens(" days")
    assert not matcher.parser.end_number(word)
    assert matcher.parser.intent.retraction(word) == 0
    matcher.parser.resume(0, word)
    assert all(map(matcher.consume, turn.tokens("\n</parameter>\n</function>\n</tool_call>")))


def test_a_model_with_no_call_format_spends_no_markers_on_custom_tools(shared_tokenizer):
    family = Family.of(*shared_tokenizer, "{{ messages }}", None, None)
    turn = Turn(family, "Hi", tools=[{"type": "custom", "name": "say"}], tool_choice="required")
    calls = [json.dumps({"name": "say", "arguments": {"input": text}}) for text in ("a", '"}')]
    assert turn.written("\n".join(calls)) == ("", "", [("say", "a"), ("say", '"}')])
