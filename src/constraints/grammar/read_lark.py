"""Reads Lark's notation, with llguidance's extensions, into named definitions."""

import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from triton_stencil import exact_json
from triton_stencil.constraints.grammar.model import Call, Terminal, Value, suggestion
from triton_stencil.constraints.grammar.tokens import TOKEN, read_tokens
from triton_stencil.constraints.regex import charsets, tree
from triton_stencil.constraints.regex.syntax import parse
from triton_stencil.constraints.regex.tree import Node
from triton_stencil.constraints.scanner import Scanner
from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.vocabulary import Vocabulary

_SPACE = re.compile(r"(?:[ \t\ufeff]|\\ *\r?\n|(?:#|//)[^\r\n]*+)*+")
_FILLER = re.compile(r"(?:[\s\ufeff]|(?:#|//)[^\r\n]*+)*+")
_BAR = re.compile(rf"{_FILLER.pattern}\|")
_NAME = re.compile(r"[A-Za-z_](?:\w|-(?!>))*+")
_HEAD = re.compile(rf"[?!]{{0,2}}({_NAME.pattern})(?:\{{([\w\s,]+)\}})?(?:\.[+-]?[0-9]+)?")
_ALIAS = re.compile(rf"->\s*({_NAME.pattern})")
_STRING = re.compile(r'"((?:\\.|[^"\\\r\n])*+)"(i(?!\w))?')
_REGEX = re.compile(r"/((?:\\.|[^/\\])++)/([imsux]*)")
_DOTS = re.compile(r"[ \t]*\.\.[ \t]*")
_COUNTS = re.compile(
    r"(?:~[ \t]*(?=[0-9])|\{[ \t]*(?=[0-9,]))([0-9]{0,30})"
    r"(?:[ \t]*(\.\.|,(?=[ \t0-9]*\}))[ \t]*([0-9]{1,30})?)?"
)
_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|(.))")
_ESCAPES = dict(zip('ntrfb"\\/', '\n\t\r\f\b"\\/', strict=True))
_IMPORT = re.compile(r"common(?:\.(\w+)|[ \t]*\(([\w\s,]+)\))")


@dataclass(eq=False)
class Template(tree.Group):
    """A use of a template, with its arguments."""

    name: str
    at: int


@dataclass
class Definition:
    """A named rule, terminal or template, as it is written."""

    body: Node
    at: int
    parameters: tuple[str, ...] = ()
    lazy: bool = False
    # An imported terminal's names are those of Lark's own file.
    imported: bool = False


def is_terminal(name: str) -> bool:
    return name.lstrip("_")[:1].isupper()


@cache
def common() -> "LarkFile":
    """The terminals that Lark ships. No other file is ever read."""
    text = files("lark").joinpath("grammars/common.lark").read_text(encoding="utf-8")
    return LarkFile(text, Vocabulary.of_bytes())


class LarkFile(Scanner):
    """Raises `InvalidRequest`. Literals become terminals; names are not yet looked up."""

    def __init__(self, text: str, vocabulary: Vocabulary) -> None:
        super().__init__(text)
        self.vocabulary = vocabulary
        self.definitions: dict[str, Definition] = {}
        self.ignored: list[Node] = []
        while self.read(_FILLER) and not self.done():
            self.statement()
            self.read(_SPACE)
            if not self.done() and not self.sees("\n", "\r"):
                raise self.unexpected("the end of the line")

    def statement(self) -> None:
        if self.take("%ignore"):
            self.ignored.append(self.alternatives())
        elif self.take("%import"):
            self.imports()
        elif self.take("%llguidance"):
            start = self.at
            if self.json() != {}:
                raise self.error("%llguidance options cannot be set; leave {} empty", start)
        elif self.take("%override"):
            self.definitions.update([self.definition()])
        elif self.take("%extend"):
            name, more = self.definition()
            if name not in self.definitions or self.definitions[name].imported:
                raise self.error(f"{name!r} is not defined above; define it first", more.at)
            self.definitions[name].body = tree.either([self.definitions[name].body, more.body])
        elif self.sees("%declare"):
            raise self.error("a declared terminal has no text to generate; give it a pattern")
        else:
            self.define(*self.definition())

    def define(self, name: str, definition: Definition) -> None:
        earlier = self.definitions.setdefault(name, definition)
        if earlier is not definition and not (earlier.imported and definition.imported):
            problem = f"{name!r} is already defined at {self.place(earlier.at)}; join them with |"
            raise self.error(problem, definition.at)

    def imports(self) -> None:
        self.read(_SPACE)
        start = self.at
        if not (found := self.read(_IMPORT)):
            raise self.error(
                "only common can be imported, as in %import common.INT; paste the rest"
            )
        self.read(_SPACE)
        alias = self.read(_ALIAS) if found[1] else None
        for name in re.findall(r"\w+", found[1] or found[2]):
            if name not in common().definitions:
                remedy = suggestion(name, common().definitions, "define it yourself")
                raise self.error(f"common has no terminal {name!r}; {remedy}", start)
            self.define(alias[1] if alias else name, Definition(Call(name), start, imported=True))

    def definition(self) -> tuple[str, Definition]:
        self.read(_SPACE)
        if not (head := self.read(_HEAD)):
            raise self.unexpected('a rule, such as start: "yes" | "no"')
        suffix = self.options() if self.take("[") else None
        self.read(_SPACE)
        if self.sees("::") or not self.take(":"):
            raise self.unexpected("a colon (Lark), or ::= in every rule (GBNF)")
        body = tree.sequence([self.alternatives(), suffix or tree.EMPTY])
        parameters = tuple(re.findall(r"\w+", head[2] or ""))
        return head[1], Definition(body, head.start(), parameters, lazy=suffix is not None)

    def options(self) -> Node | None:
        """What ends a lazy rule, or None if the rule is not lazy."""
        suffix: Node | None = None
        while self.read(_SPACE) and not self.take("]"):
            start = self.at
            option = self.read(_NAME)
            if not option or option[0] not in ("lazy", "suffix", "capture", "stop_capture"):
                raise self.error("only lazy, suffix and capture can be checked; use those", start)
            self.read(_SPACE)
            value = self.atom() if self.take("=") else tree.EMPTY
            if option[0] == "suffix" or (option[0] == "lazy" and suffix is None):
                suffix = value
            self.read(_SPACE)
            self.take(",")
        return suffix

    def alternatives(self) -> Node:
        options: list[Node] = []
        while not options or self.read(_BAR):
            conjuncts = [self.sequence()]
            while self.take("&"):
                conjuncts.append(self.sequence())
            options.append(tree.both(conjuncts))
            self.read(_ALIAS)
        return tree.either(options)

    def sequence(self) -> Node:
        items = []
        while self.read(_FILLER if self.depth else _SPACE) and not self.done():
            if self.sees("|", "&", ")", "]", "->", "\n", "\r"):
                break
            item = self.atom()
            self.read(_SPACE)
            braced = self.sees("{")
            if counts := self.quantifier(_COUNTS):
                item = tree.repeat(item, *counts)
                if braced and not (self.read(_SPACE) and self.take("}")):
                    raise self.unexpected("}")
            items.append(item)
        return tree.sequence(items)

    def atom(self) -> Node:
        self.read(_SPACE)
        start = self.at
        if self.take("~"):
            with self.nested(start):
                return tree.Not(self.atom())
        if self.sees("(", "["):
            closing = ")" if self.next_character() == "(" else "]"
            with self.nested(start):
                body = self.alternatives()
            self.read(_FILLER)
            if not self.take(closing):
                raise self.error(f"this {self.text[start]} is never closed; add {closing}", start)
            return body if closing == ")" else tree.repeat(body, 0, 1)
        if found := self.read(_STRING):
            return self.string(found)
        if found := self.read(_REGEX):
            try:
                return Terminal(parse(found[1], "portable", found[2]))
            except InvalidRequest as error:
                raise self.error(f"in this regex, {error}", start) from None
        if found := self.read(TOKEN):
            return read_tokens(found, self, self.vocabulary)
        if self.take("%json"):
            return Value(exact_json.dumps(self.json()), self.place(start))
        if found := self.read(_NAME):
            is_template = self.sees("{") and not _COUNTS.match(self.text, self.at)
            return self.template(found[0], start) if is_template else Call(found[0], start)
        if self.sees("%", "@", "::"):
            raise self.error("this extension cannot be checked; write it with rules or %json")
        raise self.unexpected('a "literal" in double quotes, a /regex/, a name or a (group)')

    def template(self, name: str, start: int) -> Node:
        arguments: list[Node] = []
        with self.nested(start):
            while self.take(",") if arguments else self.take("{"):
                arguments.append(self.atom())
                self.read(_SPACE)
        if not self.take("}"):
            raise self.unexpected("}")
        return Template(tuple(arguments), name, start)

    def string(self, found: re.Match[str]) -> Node:
        text = self.unescaped(found)
        if self.read(_DOTS):
            last = self.unescaped(end) if (end := self.read(_STRING)) else ""
            if len(text) != 1 or len(last) != 1 or last < text:
                raise self.error('write a range as "a".."z", lowest first', found.start())
            return Terminal(tree.chars(charsets.union([(ord(text), ord(last))])))
        if found[2]:
            return Terminal(parse(re.escape(text), "portable", "i"))
        return Terminal(tree.literal(text)) if text else tree.EMPTY

    def unescaped(self, found: re.Match[str]) -> str:
        def character(escape: re.Match[str]) -> str:
            if escape[4]:  # Lark keeps the backslash of an escape that it does not know.
                return _ESCAPES.get(escape[4], escape[0])
            return chr(self.code_point(escape[escape.lastindex or 0], found.start()))

        text = _ESCAPE.sub(character, found[1])
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")

    def json(self) -> object:
        self.read(_FILLER)
        try:
            value, self.at = exact_json.raw_decode(self.text, self.at)
        except ValueError as error:
            at = getattr(error, "pos", self.at)
            raise self.error(f"not valid JSON: {getattr(error, 'msg', error)}", at) from None
        return value
