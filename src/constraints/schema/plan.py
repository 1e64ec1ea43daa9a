"""From schema text to a `Plan`."""

from itertools import chain, islice

from triton_stencil.constraints.schema.checker import build_validator
from triton_stencil.constraints.schema.document import parse_schema
from triton_stencil.constraints.schema.grammar import Symbols, is_rule, literal
from triton_stencil.constraints.schema.reader import SchemaReader
from triton_stencil.constraints.schema.shapes import NOTHING, Circular, Number, SchemaNode, pointer
from triton_stencil.constraints.schema.sites import mistakable_sites, needed_sites
from triton_stencil.constraints.schema.style import SOME_WHITESPACE
from triton_stencil.constraints.schema.writer import SchemaWriter
from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.guard_rules import GuardRules
from triton_stencil.matching.plan import JsonStyle, Plan
from triton_stencil.matching.spelling.outline import VALUE_START
from triton_stencil.matching.walker import END, TooComplex, Walker, selector

# A set or a map with fewer possible members than this is closed when it has used them all.
COUNTED_TEXTS = 300
MAX_COUNTED_TEXTS = 5000
MAX_HINTED_KEYS = 2000
MAX_NOTES = 50


def plan_schema(source: str, style: JsonStyle, spaced: bool = False, alone: bool = True) -> Plan:
    """Blocks. Raises `InvalidRequest` for a schema that is invalid, too large or unsatisfiable.

    `spaced` lets whitespace come first. Unless the value is `alone`, other text follows it.
    """
    _, document = build_validator(parse_schema(source))
    reader, writer = SchemaReader(document, source), SchemaWriter(style)
    try:
        root = reader.root()
        start = writer.write(root)
    except Circular as error:
        raise InvalidRequest(
            f"{pointer(error.place)}: this schema is defined by itself; "
            "refer back to it only from inside a property or an item"
        ) from None
    except RecursionError:
        raise InvalidRequest(
            "#: too many $ref, allOf, anyOf or oneOf lead into each other; flatten some of them"
        ) from None

    live = writer.grammar.live_rules()
    for name in mistakable_sites(writer.sites, writer.shapes_of, start, writer.short_arrays):
        writer.sites[name] = writer.sites[name]._replace(languages=())
        if not writer.sites[name].is_object:
            writer.leave_to_final_check(["#: a union has a set and a list at the same place"])
    try:
        counted = writer.finite_containers and _languages_grammar(writer, live, any_order=False)
        if counted and _limit_finite_containers(writer, Walker(counted)):
            live = writer.grammar.live_rules()
    except TooComplex as error:
        raise InvalidRequest(f"#: its undeclared keys or unique items are {error}") from None
    dead = {node: None for node, name in writer.symbols.items() if _is_dead(name, live)}
    if root in dead:
        hint = "".join(f"; {ignored}" for ignored in islice(reader.ignored, 1))
        cause = _unsatisfiable_cause(root, writer, dead)
        raise InvalidRequest(
            f"{pointer(cause.place)}: no value can satisfy this schema"
            f"{hint}; remove or loosen one of its keywords"
        )
    places = dict.fromkeys(pointer(node.place) for node in dead if node.is_subschema)
    never = [f"{place}: no value fits, so it is never written" for place in places]
    keys = chain.from_iterable(writer.key_lists) if writer.has_optional_keys else ()
    grammar = writer.grammar
    starts: list[Symbols] = [(start,)]
    if alone and Number in map(type, root.shapes()):
        # A model ends a number with a line break, and would add digits if it could not.
        starts.append((start, grammar.terminal(SOME_WHITESPACE)))
    if spaced := spaced and style.is_free:
        first = grammar.terminal(SOME_WHITESPACE)
        starts += [(first, *symbols) for symbols in starts]
    return Plan(
        "lark",
        grammar.text(starts, live, grammar.definitions),
        _guard_rules(writer, start, live),
        writer.withhold,
        tuple(islice(keys, MAX_HINTED_KEYS)),
        (*writer.notes, *never)[:MAX_NOTES],
        grammar.text([(VALUE_START, start)], live, grammar.plain | writer.outlined),
        style,
        spaced,
    )


def _is_dead(symbol: str, live: set[str]) -> bool:
    return is_rule(symbol) and symbol not in live


def _unsatisfiable_cause(
    root: SchemaNode, writer: SchemaWriter, dead: dict[SchemaNode, None]
) -> SchemaNode:
    """The innermost subschema that is both required and unsatisfiable."""
    path = [root]
    for node in path:
        causes = (need for need in writer.needs.get(node, ()) if need in dead and need not in path)
        path += islice((cause for cause in causes if cause is not NOTHING), 1)
    return path[-1]


def _languages_grammar(writer: SchemaWriter, live: set[str], any_order: bool) -> str:
    """The guard's grammar: the keys and items that must not repeat, in one spelling each."""
    end = literal(END.decode())
    starts = [
        (literal(selector(language).decode()), symbol, end)
        for symbols, language in writer.languages.items()
        for symbol in symbols
        if not _is_dead(symbol, live)
    ]
    terminals = writer.grammar.plain | writer.unpadded
    return writer.grammar.text(starts, live, terminals, any_order) if starts else ""


def _limit_finite_containers(writer: SchemaWriter, walker: Walker) -> bool:
    """Make each set or map close once its members are used up. Returns whether any can be."""
    limited = False
    counts: dict[tuple[int, int], int] = {}
    for language, min_count, limit_to in writer.finite_containers:
        enough = min(max(min_count, COUNTED_TEXTS), MAX_COUNTED_TEXTS)
        if (language, enough) not in counts:
            counts[language, enough] = walker.count(selector(language), enough)
        if counts[language, enough] < enough:
            limit_to(counts[language, enough])
            limited = True
    return limited


def _guard_rules(writer: SchemaWriter, start: str, live: set[str]) -> str | None:
    rules = GuardRules(any_order=bool(writer.grammar.reordered))
    if any(site.languages for site in writer.sites.values()):
        roots, sites = needed_sites(writer.sites, writer.shapes_of, start)
        languages = _languages_grammar(writer, live, any_order=True)
        return rules._replace(roots=roots, sites=sites, grammar=languages).dump()
    return rules.dump() if writer.may_repeat_keys else None
