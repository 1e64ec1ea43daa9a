"""The texts that a structural tag allows, as a grammar."""

from collections.abc import Iterator

from triton_stencil import exact_json
from triton_stencil.constraints.grammar.model import (
    Call,
    Grammar,
    Terminal,
    Tokens,
    Value,
    prefixed,
    with_terminals,
)
from triton_stencil.constraints.grammar.read_gbnf import read_gbnf
from triton_stencil.constraints.grammar.tokens import (
    all_but,
    single,
    special_tokens,
    split_at,
)
from triton_stencil.constraints.grammar.xml_values import NOTATIONS
from triton_stencil.constraints.regex import tree
from triton_stencil.constraints.regex.constraint import read_regex
from triton_stencil.constraints.regex.lookaround import without_looks
from triton_stencil.constraints.regex.tree import Node
from triton_stencil.constraints.schema.notations import GEMMA, GEMMA_QUOTE
from triton_stencil.constraints.tags.formats import Format
from triton_stencil.constraints.tags.free_text import (
    harmless_tokens,
    text_marks,
    text_until,
    text_without,
    up_to_last_token,
)
from triton_stencil.constraints.tags.text_argument import PADDING_MARK, markup_around, text_grammar
from triton_stencil.constraints.tags.xml_arguments import (
    PADDING,
    BeyondGrammar,
    Surroundings,
    XmlArguments,
)
from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.plan import JsonStyle
from triton_stencil.matching.vocabulary import Vocabulary

# What ends the nearest enclosing tag, which free text must leave alone: texts, or a token's id.
Ends = tuple[str | int, ...]
_COUNTS = {"optional": (0, 1), "plus": (1, None), "star": (0, None)}


class TagLanguage:
    """Builds `grammar` from a tag's formats. Raises `InvalidRequest`.

    `for_llguidance` writes special tokens as tokens, which that engine keeps apart from text.
    Otherwise the grammar describes the decoded text, for the final check.
    """

    def __init__(
        self, format: Format, vocabulary: Vocabulary, for_llguidance: bool, style: JsonStyle
    ) -> None:
        self._style = style
        self._vocabulary = vocabulary
        self._specials = special_tokens(vocabulary) if for_llguidance else {}
        markup = "\0".join(_markup(format))
        self._own_specials = {text: id for text, id in self._specials.items() if text in markup}
        self._for_llguidance = for_llguidance
        self._rules: dict[str, Node] = {}
        # Rules that came with terminals of their own.
        self._lexed_rules: dict[str, Node] = {}
        # `exact` says that llguidance can serve the tag, and `checked_later` that it then leaves
        # some keyword to the final check.
        self.exact = True
        self.checked_later = False
        self._rules["tag"] = self._format(format, ())
        rules = {name: with_terminals(body) for name, body in self._rules.items()}
        self.grammar = Grammar(rules | self._lexed_rules, "tag")

    def _format(self, format: Format, ends: Ends) -> Node:
        match format.type:
            case "const_string":
                return self._literal(format["value"])
            case "json_schema":
                return self._value(format)
            case "text_argument":
                return self._text_argument(format)
            case "regex":
                return without_looks(read_pattern(format))
            case "grammar":
                return self._embedded(read_grammar(format, self._vocabulary))
            case "any_text":
                return self._any_text(format, ends)
            case "token":
                return single(self._token(format, "token", format["token"]))
            case "exclude_token":
                tokens = self._excluded_tokens(format, ends)
                return all_but(Tokens(tuple(single(t).ids[0] for t in tokens)), self._vocabulary)
            case "any_tokens":
                return self._free_tokens(self._excluded_tokens(format, ends))
            case "sequence":
                return tree.sequence(self._format(part, ends) for part in format["elements"])
            case "or":
                return tree.either(self._format(part, ends) for part in format["elements"])
            case "optional" | "plus" | "star":
                return tree.repeat(self._format(format["content"], ends), *_COUNTS[format.type])
            case "repeat":
                max_count = None if format["max"] == -1 else format["max"]
                if max_count is not None and max_count < format["min"]:
                    raise format.error("max", "this is below min; raise it, or write -1")
                return tree.repeat(self._format(format["content"], ends), format["min"], max_count)
            case "tag":
                return self._tag(format)
            case "tags_with_separator":
                return self._separated(format)
            case "triggered_tags" | "token_triggered_tags":
                return self._triggered(format, ends)
        rules = [(self._trigger(format, "rules", key), part) for key, part in format["rules"]]
        bodies = [(trigger, self._format(part, ends)) for trigger, part in rules]
        # Unlike triggered tags, a dispatch in xgrammar runs past the enclosing tag's end.
        return self._dispatch(format, bodies, (), format["loop"])

    def _value(self, format: Format, markup_follows: bool = False) -> Node:
        value = Value(exact_json.dumps(format["json_schema"]), format.pointer, format["style"])
        self.exact &= not (format["excludes"] or format["any_order"])
        if value.notation == GEMMA and self._for_llguidance:
            value.quote = self._specials.get(GEMMA_QUOTE)
            self.exact &= value.quote is not None
        if value.notation not in NOTATIONS or not self._for_llguidance:
            return value
        is_open = not self._style.disable_additional_properties
        around = Surroundings(self._literal, self._named, self._own_lead, markup_follows, is_open)
        try:
            arguments = XmlArguments(value, around)
            parameters = arguments.parameters()
        except BeyondGrammar:
            self.exact = False
            return value
        self.checked_later |= arguments.checked_later
        # As a rule, so that the padding does not join the terminal before it.
        return tree.sequence([self._named(arguments.before_all), parameters, arguments.after_all])

    def _text_argument(self, format: Format) -> Node:
        before, after = (self._padded(markup) for markup in markup_around(format))
        grammar = text_grammar(format, self._vocabulary)
        if isinstance(only := grammar.rules[grammar.start], Terminal):
            # In one terminal with its markup, the text cannot run into what closes it.
            return self._named(tree.sequence([before, only.pattern, after]))
        renamed = prefixed(grammar, f"{len(self._lexed_rules)} text/")
        self._lexed_rules.update(renamed.rules)
        return self._named(tree.sequence([before, Call(renamed.start), after]))

    def _padded(self, markup: str) -> Node:
        pieces = [(PADDING, self._literal(piece)) for piece in markup.split(PADDING_MARK)]
        return tree.sequence([node for pair in pieces for node in pair][1:])

    def _own_lead(self, closing: str) -> Node:
        """A string's text up to the last of the tag's own special tokens, such as </tool_call>."""
        ids = sorted(token for text, token in self._own_specials.items() if text not in closing)
        tokens = Tokens(tuple(single(token).ids[0] for token in ids))
        return up_to_last_token(tokens, (closing,))

    def _literal(self, text: str) -> Node:
        return tree.sequence(
            single(self._specials[piece]) if piece in self._specials else tree.literal(piece)
            for piece in self._pieces(text)
        )

    def _pieces(self, text: str) -> list[str]:
        return split_at(text, self._specials)

    def _embedded(self, grammar: Grammar) -> Node:
        renamed = prefixed(grammar, f"{len(self._rules)}/")
        self._rules.update(renamed.rules)
        self.exact = False  # GBNF works by character, which is slow in llguidance.
        return Call(renamed.start)

    def _tag(self, tag: Format, skipped: int = 0) -> Node:
        """`skipped` characters of its opening have been read as a trigger."""
        begin, end = tag["begin"], tag["end"]
        if isinstance(begin, Format):
            opening = tree.EMPTY if skipped else self._format(begin, ())
        else:
            opening = self._literal(begin[skipped:])
        if isinstance(end, Format):
            ends: Ends = (self._token(end, "token", end["token"]),)
            closing = self._format(end, ())
        else:
            ends = tuple(filter(None, end))
            closing = tree.either(map(self._literal, end))
        content = tag["content"]
        *before, last = content["elements"] if content.type == "sequence" else [content]
        if last.type != "json_schema":
            return tree.sequence([opening, self._format(content, ends), closing])
        markup_follows = not isinstance(end, Format) and all(text[:1] == "<" for text in end)
        inside = [*(self._format(part, ends) for part in before), self._value(last, markup_follows)]
        return tree.sequence([opening, *inside, closing])

    def _named(self, node: Node) -> Node:
        self._rules[name := str(len(self._rules))] = node
        return Call(name)

    def _separated(self, format: Format) -> Node:
        tags = self._named(tree.either(map(self._tag, format["tags"])))
        more = tree.sequence([self._literal(format["separator"]), tags])
        listed = tree.sequence(
            [tags, tree.repeat(more, 0, 0 if format["stop_after_first"] else None)]
        )
        return tree.repeat(listed, int(format["at_least_one"]), 1)

    def _triggered(self, format: Format, ends: Ends) -> Node:
        field = "triggers" if format.type == "triggered_tags" else "trigger_tokens"
        groups: dict[str | int, list[Node]] = {
            self._trigger(format, field, trigger): [] for trigger in format[field]
        }
        for tag in format["tags"]:
            begin = tag["begin"]
            if isinstance(begin, Format):
                begin = self._token(begin, "token", begin["token"])
            own = [trigger for trigger in groups if _starts(begin, trigger)]
            if len(own) != 1:
                problem = f"{len(own)} of the {field} start this tag; list exactly one that does"
                raise tag.error("begin", problem)
            if isinstance(own[0], str):  # A trigger that ends inside a special token misses it.
                apart = self._pieces(own[0]) + self._pieces(begin[len(own[0]) :])
                tokens = [piece for piece in self._pieces(begin) if piece in self._specials]
                self.exact &= tokens == [piece for piece in apart if piece in self._specials]
            groups[own[0]].append(self._tag(tag, len(own[0]) if isinstance(own[0], str) else 1))
        for trigger, tags in groups.items():
            if not tags:
                raise format.error(field, f"no tag begins with {trigger!r}; add one, or remove it")
        first = (
            tree.either(map(self._tag, format["tags"])) if format["at_least_one"] else tree.EMPTY
        )
        if format["at_least_one"] and format["stop_after_first"]:
            return first
        bodies = [(trigger, tree.either(tags)) for trigger, tags in groups.items()]
        rest = self._dispatch(format, bodies, ends, not format["stop_after_first"])
        return tree.sequence([first, rest])

    def _dispatch(
        self, format: Format, bodies: list[tuple[str | int, Node]], ends: Ends, loop: bool
    ) -> Node:
        """Free text, in which a trigger must be followed by its body."""
        triggers = [trigger for trigger, _ in bodies]
        if "excludes" in format.fields:
            marks = text_marks([*triggers, *format["excludes"], *ends])
            lead = self._special_lead(marks)
            free = text_without(marks)
            calls = [
                tree.sequence([self._until(str(trigger), marks), body]) for trigger, body in bodies
            ]
        else:
            lead = tree.EMPTY
            free = self._free_tokens([*map(int, triggers), *self._excluded_tokens(format, ends)])
            calls = [tree.sequence([free, single(int(token)), body]) for token, body in bodies]
        call = tree.sequence([lead, tree.either(calls)])
        if loop:
            return tree.sequence([tree.repeat(call, 0, None), lead, free])
        return tree.either([call, tree.sequence([lead, free])])

    def _until(self, trigger: str, marks: tuple[str, ...]) -> Node:
        """Free text, and `trigger` as the first of the marks to appear."""
        first, *others = self._pieces(trigger)
        if first in self._specials:
            return tree.sequence([text_without(marks), self._literal(trigger)])
        if others:  # A special token in the middle, as DeepSeek has.
            lead = tree.both(
                [tree.sequence([tree.ANY_TEXT, tree.literal(first)]), text_without(marks)]
            )
            return tree.sequence([lead, self._literal("".join(others))])
        return text_until(trigger, marks)

    def _any_text(self, format: Format, ends: Ends) -> Node:
        marks = text_marks([*format["excludes"], *ends])
        free = text_without(marks)
        self.exact &= format["max_tokens"] is None
        if format["max_chars"] is not None:
            limit = tree.repeat(tree.ANY_CHARACTER, 0, format["max_chars"])
            return without_looks(tree.both([limit, free]))
        return tree.sequence([self._special_lead(marks), free])

    def _special_lead(self, marks: tuple[str, ...]) -> Node:
        """Free text up to its last special token, such as <think>."""
        if not self._specials:
            return tree.EMPTY
        return up_to_last_token(harmless_tokens(self._vocabulary, marks), marks)

    def _free_tokens(self, excluded: list[int]) -> Node:
        """In a text, only a special token can be told from other tokens that spell the same."""
        self.exact = False
        specials = special_tokens(self._vocabulary)
        return text_without(
            text_marks(text for text, token in specials.items() if token in excluded)
        )

    def _excluded_tokens(self, format: Format, ends: Ends) -> list[int]:
        listed = [
            self._token(format, "exclude_tokens", token) for token in format["exclude_tokens"]
        ]
        return listed + [end for end in ends if isinstance(end, int)]

    def _trigger(self, format: Format, field: str, trigger: str | int) -> str | int:
        return trigger if "excludes" in format.fields else self._token(format, field, trigger)

    def _token(self, format: Format, field: str, token: str | int) -> int:
        tokens = self._vocabulary.tokens
        if isinstance(token, str):
            if token.encode() not in tokens:
                raise format.error(field, f"the tokenizer has no token {token!r}; write it as text")
            token = tokens.index(token.encode())
        if not 0 <= token < len(tokens):
            raise format.error(field, f"token ids run from 0 to {len(tokens) - 1}; use one of them")
        if token == self._vocabulary.eos and field != "exclude_tokens":
            raise format.error(field, "the end-of-text token follows by itself; remove it")
        return token


def read_pattern(format: Format) -> Node:
    try:
        return read_regex(format["pattern"])
    except InvalidRequest as error:
        raise format.error("pattern", error) from None


def read_grammar(format: Format, vocabulary: Vocabulary) -> Grammar:
    try:
        return read_gbnf(format["grammar"], vocabulary)
    except InvalidRequest as error:
        raise format.error("grammar", error) from None


def _markup(format: Format) -> Iterator[str]:
    for part in format.parts():
        for field in ("begin", "end", "value", "triggers", "excludes"):
            texts = part.fields.get(field)
            yield from [texts] if isinstance(texts, str) else texts if type(texts) is list else ()


def _starts(begin: str | int, trigger: str | int) -> bool:
    if isinstance(begin, str) and isinstance(trigger, str):
        return begin.startswith(trigger)
    return begin == trigger
