"""From schema text to a `Plan`."""

from itertools import chain, islice

from triton_stencil.constraints.schema.checker import build_validator
from triton_stencil.constraints.schema.document import parse_schema
from triton_stencil.constraints.schema.grammar import is_rule, literal
from triton_stencil.constraints.schema.language import END, TooComplex, Walker, selector
from triton_stencil.constraints.schema.reader import Reader
from triton_stencil.constraints.schema.shapes import NOTHING, Circular, Node, pointer
from triton_stencil.constraints.schema.sites import GuardRules, needed_sites
from triton_stencil.constraints.schema.writer import Writer
from triton_stencil.constraints.types import JsonStyle, Plan
from triton_stencil.errors import InvalidRequest

# A set or a map with fewer possible members than this is closed when it has used them all.
COUNTED_TEXTS = 300
MAX_COUNTED_TEXTS = 5000
MAX_HINTED_KEYS = 2000
MAX_NOTES = 50


def plan_schema(source: str, style: JsonStyle) -> Plan:
    """Blocks. Raises `InvalidRequest` for a schema that is invalid, too large or unsatisfiable."""
    _, document = build_validator(parse_schema(source))
    reader, writer = Reader(document, source), Writer(style)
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
    languages = _languages_grammar(writer, live)
    try:
        if languages and _limit_stocks(writer, Walker(languages)):
            live = writer.grammar.live_rules()
    except TooComplex as error:
        raise InvalidRequest(f"#: its undeclared keys or unique items are {error}") from None
    dead = {node: None for node, name in writer.symbols.items() if _is_dead(name, live)}
    if root in dead:
        hint = "".join(f"; {ignored}" for ignored in islice(reader.ignored, 1))
        raise InvalidRequest(
            f"{pointer(_culprit(root, writer, dead).place)}: no value can satisfy this schema"
            f"{hint}; remove or loosen one of its keywords"
        )
    places = dict.fromkeys(pointer(node.place) for node in dead if node.is_subschema)
    never = [f"{place}: no value fits, so it is never written" for place in places]
    keys = chain.from_iterable(writer.key_lists) if writer.has_optional_keys else ()
    return Plan(
        "lark",
        writer.grammar.text([(start,)], live, {}),
        _guard_rules(writer, start, languages),
        writer.withhold,
        tuple(islice(keys, MAX_HINTED_KEYS)),
        (*writer.notes, *never)[:MAX_NOTES],
    )


def _is_dead(symbol: str, live: set[str]) -> bool:
    return is_rule(symbol) and symbol not in live


def _culprit(root: Node, writer: Writer, dead: dict[Node, None]) -> Node:
    """The innermost subschema that is both required and unsatisfiable."""
    path = [root]
    for node in path:
        causes = (need for need in writer.needs.get(node, ()) if need in dead and need not in path)
        path += islice((cause for cause in causes if cause is not NOTHING), 1)
    return path[-1]


def _languages_grammar(writer: Writer, live: set[str]) -> str:
    """The texts that must not repeat, with one spelling for each value."""
    end = literal(END.decode())
    starts = [
        (literal(selector(language).decode()), symbol, end)
        for symbols, language in writer.languages.items()
        for symbol in symbols
        if not _is_dead(symbol, live)
    ]
    return writer.grammar.text(starts, live, writer.plain_spellings) if starts else ""


def _limit_stocks(writer: Writer, walker: Walker) -> bool:
    limited = False
    counts: dict[tuple[int, int], int] = {}
    for language, least, limit_to in writer.stocks:
        enough = min(max(least, COUNTED_TEXTS), MAX_COUNTED_TEXTS)
        if (language, enough) not in counts:
            counts[language, enough] = walker.count(selector(language), enough)
        if counts[language, enough] < enough:
            limit_to(counts[language, enough])
            limited = True
    return limited


def _guard_rules(writer: Writer, start: str, languages: str) -> str | None:
    rules = GuardRules(space=writer.marks.space, loose=bool(writer.marks.gap))
    if any(site.languages for site in writer.sites.values()):
        roots, sites = needed_sites(writer.sites, writer.shapes_of, start)
        return rules._replace(roots=roots, sites=sites, grammar=languages).dump()
    return rules.dump() if writer.may_repeat_keys else None
