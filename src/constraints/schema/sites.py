"""Finds the objects and arrays of a schema that the guard has to know."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from triton_stencil.matching.guard_rules import Site

MAX_PLACES = 20_000


def mistakable_sites(
    sites: Mapping[str, Site], shapes_of: Mapping[str, Sequence[str]], root: str, short: set[str]
) -> set[str]:
    """The guarded sites that share a path with an unguarded one, as in a union of set and list.

    The guard knows a container only by its path, so it cannot tell these apart. The arrays in
    `short` never have two items, so they do not count.
    """

    def place_of(symbols: Iterable[str]) -> frozenset[str]:
        return frozenset(n for symbol in symbols for n in shapes_of.get(symbol, ()) if n in sites)

    guarded = {name for name, site in sites.items() if site.languages}
    mixed: set[str] = set()
    places = [place_of([root])] if guarded else []
    seen = set(places)
    for place in places:
        if len(places) > MAX_PLACES:
            return guarded
        for is_object in (True, False):
            names = {name for name in place if sites[name].is_object == is_object}
            if names - guarded - short:
                mixed |= names & guarded
            alike = [sites[name] for name in names]
            inner = {
                place_of(s for site in alike for s in site.named.get(label, site.others))
                for label in {label for site in alike for label in site.named}
            }
            inner.add(place_of(symbol for site in alike for symbol in site.others))
            places += inner - seen
            seen |= inner
    return mixed


def needed_sites(
    sites: Mapping[str, Site], shapes_of: Mapping[str, Sequence[str]], root: str
) -> tuple[list[str], dict[str, Site]]:
    """The root's sites, and all those that are guarded or lead to one that is.

    Their children are given as names of sites, no longer as grammar symbols.
    """
    parents = defaultdict(list)
    for name, site in sites.items():
        for symbols in (*site.named.values(), site.others):
            for symbol in symbols:
                for child in shapes_of.get(symbol, ()):
                    parents[child].append(name)
    needed: set[str] = set()
    pending = [name for name, site in sites.items() if site.languages]
    while pending:
        if (name := pending.pop()) not in needed:
            needed.add(name)
            pending += parents[name]

    def children(symbols: Sequence[str]) -> list[str]:
        return [name for symbol in symbols for name in shapes_of.get(symbol, ()) if name in needed]

    kept = {}
    for name, site in sites.items():
        if name in needed:
            others = children(site.others)
            named = {key: children(symbols) for key, symbols in site.named.items()}
            named = {key: names for key, names in named.items() if names or others}
            kept[name] = site._replace(named=named, others=others)
    return children([root]), kept
