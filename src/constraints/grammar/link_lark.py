"""Looks up the names in a Lark file: terminals become patterns, and templates rules."""

from dataclasses import replace

from triton_stencil.constraints.grammar.model import (
    Call,
    Grammar,
    Terminal,
    Tokens,
    Value,
    assemble,
    suggestion,
)
from triton_stencil.constraints.grammar.read_lark import (
    Definition,
    LarkFile,
    Template,
    common,
    is_terminal,
)
from triton_stencil.constraints.regex import tree
from triton_stencil.constraints.regex.constraint import matches_nothing
from triton_stencil.constraints.regex.flatten import flatten
from triton_stencil.constraints.regex.lookaround import without_looks
from triton_stencil.constraints.regex.tree import Look, Node, UnsupportedPattern
from triton_stencil.matching.vocabulary import Vocabulary

MAX_TEMPLATE_USES = 1000


def read_lark(text: str, vocabulary: Vocabulary) -> Grammar:
    """Raises `InvalidRequest`. No pattern in the result holds a look-around."""
    file = LarkFile(text, vocabulary)
    linker = _Linker(file)
    places = {name: definition.at for name, definition in file.definitions.items()}
    ignored = tree.either(linker.terminal(body, 0).pattern for body in file.ignored)
    grammar = Grammar(assemble("start", linker.body_of, places, file), "start", ignored)
    if not linker.peeking:
        return grammar
    # Within one terminal, a look-around sees what it would see in the whole text.
    whole = grammar.as_expression()
    if whole is None:
        raise file.error(
            r"an anchor, \b or look-around here looks outside its terminal, which cannot be "
            "enforced with recursive rules; remove it, and put a separator in the rule",
            linker.peeking[0],
        )
    return Grammar({"start": Terminal(without_looks(whole))}, "start")


def _peeks(node: Node, behind: bool) -> bool:
    """Whether a look-around at this edge of `node` faces outwards."""
    if isinstance(node, Look):
        return node.behind == behind
    if not isinstance(node, tree.Sequence):
        return any(_peeks(child, behind) for child in node.children)
    for item in node.items if behind else reversed(node.items):
        if _peeks(item, behind):
            return True
        if tree.lengths(item)[0]:
            break
    return False


class _Linker:
    def __init__(self, file: LarkFile) -> None:
        self.file = file
        self.patterns: dict[str, Node | None] = {}
        self.terminals: dict[Node, Terminal] = {}
        self.uses: dict[object, str] = {}
        self.instances: dict[str, tuple[Definition, dict[str, Node]]] = {}
        self.peeking: list[int] = []  # Where terminals look beyond their own text.

    def lookup(self, name: str, at: int, arguments: int = 0) -> Definition:
        if name not in self.file.definitions:
            remedy = suggestion(name, self.file.definitions, "define it, or put it in quotes")
            if name in common().definitions:
                remedy = f"add the line %import common.{name}"
            raise self.file.error(f"{name!r} is not defined; {remedy}", at)
        definition = self.file.definitions[name]
        if len(definition.parameters) != arguments:
            raise self.file.error(f"give {name!r} {len(definition.parameters)} arguments", at)
        return definition

    def body_of(self, call: Call) -> Node:
        definition, scope = self.instances.get(call.name) or (self.lookup(call.name, call.at), {})
        if definition.lazy:
            return replace(self.terminal(definition.body, definition.at), lazy=True)
        if definition.imported:
            return self.terminal(call, definition.at)
        return self.in_rule(definition.body, scope, definition.at)

    def in_rule(self, node: Node, scope: dict[str, Node], at: int) -> Node:
        match node:
            case Call() if node.name in scope:
                return scope[node.name]
            case Call() if is_terminal(node.name):
                return self.terminal(node, self.lookup(node.name, node.at).at)
            case Terminal() | tree.Both() | tree.Not():
                return self.terminal(node, at)
            case Template():
                arguments = [self.argument(item, scope, at) for item in node.items]
                key = node.name, *(a.name if isinstance(a, Call) else a for a in arguments)
                name = self.uses.setdefault(key, f"{node.name}{{{len(self.uses)}}}")
                if len(self.uses) > MAX_TEMPLATE_USES:
                    raise self.file.error("this template expands without end; unnest it", node.at)
                definition = self.lookup(node.name, node.at, len(arguments))
                bound = dict(zip(definition.parameters, arguments, strict=True))
                self.instances[name] = definition, bound
                return Call(name, node.at)
        return tree.rebuild(node, lambda child: self.in_rule(child, scope, at))

    def argument(self, node: Node, scope: dict[str, Node], at: int) -> Node:
        """A group becomes a rule, or passing it on would copy it at every level."""
        if not node.children or isinstance(node, Template):
            return self.in_rule(node, scope, at)
        name = f"argument {len(self.instances)}"
        self.instances[name] = Definition(node, at), scope
        return Call(name, at)

    def terminal(self, node: Node, at: int) -> Terminal:
        written = self.pattern(node, at)
        if written not in self.terminals:
            pattern = written
            try:
                # Lark takes a terminal's first match, which a lazy quantifier makes the shortest.
                if any(isinstance(part, tree.Repeat) and part.lazy for part in tree.walk(pattern)):
                    pattern = flatten(tree.shortest(without_looks(pattern)))
                peeks = _peeks(pattern, behind=True) or _peeks(pattern, behind=False)
                terminal = Terminal(pattern if peeks else without_looks(pattern))
            except UnsupportedPattern as error:
                raise self.file.error(str(error), at) from None
            if peeks:
                self.peeking.append(at)
            elif matches_nothing(terminal.pattern):
                raise self.file.error("no text matches a terminal here; loosen it", at)
            self.terminals[written] = terminal
        return self.terminals[written]

    def pattern(self, node: Node, at: int) -> Node:
        match node:
            case Terminal():
                return node.pattern
            case Call():
                return self.named_pattern(node)
            case Tokens() | Value() | Template():
                raise self.file.error("a terminal holds only text; give it a lower-case name", at)
        return tree.rebuild(node, lambda child: self.pattern(child, at))

    def named_pattern(self, call: Call) -> Node:
        if call.name not in self.patterns:
            definition = self.lookup(call.name, call.at)
            if not is_terminal(call.name) and not definition.imported:
                problem = f"a terminal cannot use rule {call.name!r}; give it a lower-case name"
                raise self.file.error(problem, call.at)
            self.patterns[call.name] = None
            linker = _Linker(common()) if definition.imported else self
            self.patterns[call.name] = linker.pattern(definition.body, definition.at)
        if (pattern := self.patterns[call.name]) is None:
            problem = f"terminal {call.name!r} holds itself; make it a rule, in lower case"
            raise self.file.error(problem, call.at)
        return pattern
