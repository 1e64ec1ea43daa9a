"""A Lark grammar under construction, from which dead ends are removed before it is written."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain

from triton_stencil.errors import InvalidRequest

Symbols = tuple[str, ...]
# A parametric rule's name ends in ::_, and its alternatives may end in a condition.
Rules = dict[str, list[Symbols]]

# A rule that is never defined: whatever needs it is removed.
DEAD = "dead"
_INLINE_LENGTH = 24
# No context window holds more, and llguidance counts in 32 bits.
MAX_REPEATS = 1_000_000
MAX_SYMBOLS = 60_000  # llguidance numbers them in 16 bits.
_SYMBOLS_PER_REPEAT = 6
_SHARE_TERMINALS_FROM = 1000
MAX_DEPTH = 600  # About 2 MB of stack.

_quote = json.JSONEncoder(ensure_ascii=False).encode


def literal(text: str) -> str:
    return _quote(text).replace("\x7f", r"\u007f")


def one_of(texts: Iterable[str]) -> str:
    return " | ".join(map(literal, dict.fromkeys(texts)))


def repeats(min_count: int, max_count: int | None) -> str:
    if max_count is None or max_count > MAX_REPEATS:
        return f"{{{min_count},}}" if min_count else "*"
    return f"{{{min_count},{max_count}}}"


def is_rule(symbol: str) -> bool:
    """Any other symbol is a terminal that matches some text."""
    return symbol[0].islower()


def _callee(symbol: str) -> str:
    return symbol.partition("::")[0] + "::_" if "::" in symbol and is_rule(symbol) else symbol


def rule_lines(rules: Rules) -> list[str]:
    return [f"{name} : {_body(options)}" for name, options in rules.items() if options]


def _body(options: Sequence[Symbols]) -> str:
    return " | ".join([" ".join(symbols) or '""' for symbols in options])


def _rename(rules: Rules, names: Mapping[str, str]) -> None:
    for name, options in rules.items():
        rules[name] = [tuple(map(names.get, symbols, symbols)) for symbols in options]


class LarkBuilder:
    """Collects rules and terminals. A rule is live if it matches some text, and otherwise dead."""

    def __init__(self) -> None:
        self.rules: dict[str, Sequence[Symbols]] = {}
        self._choices: dict[tuple[Symbols, ...], Symbols] = {}
        self._runs: dict[tuple[Symbols, str], str] = {}
        self._repeats: dict[str, str] = {}
        self._terminals: dict[str, str] = {}
        self.definitions: dict[str, str] = {}  # Of terminals.
        self.plain: dict[str, str] = {}  # The same without whitespace, escapes and exponents.
        # `rules` has each object's keys in one order, so that dead ends and counts of values are
        # easy to find. For such a rule, this has a function from the dead rules to rules for every
        # order.
        self.reordered: dict[str, Callable[[set[str]], Rules]] = {}

    def terminal(self, expression: str, plain: str | None = None) -> str:
        name = self._terminals.setdefault(expression, f"T{len(self._terminals)}")
        self.definitions[name] = expression
        self.plain[name] = plain or expression
        return name

    def rule(self, alternatives: Sequence[Symbols] = ()) -> str:
        name = f"r{len(self.rules)}"
        self.rules[name] = alternatives
        return name

    def choice(self, alternatives: Sequence[Symbols]) -> Symbols:
        if len(alternatives) == 1 and len(alternatives[0]) <= _INLINE_LENGTH:
            return alternatives[0]
        if not alternatives:
            return (DEAD,)
        key = tuple(alternatives)
        if key not in self._choices:
            self._choices[key] = (self.rule(key),)
        return self._choices[key]

    def separated(
        self, item: Symbols, comma: Symbols, min_count: int, max_count: int | None
    ) -> Symbols:
        """One or more of `item`."""
        if (max_count is not None and max_count < max(min_count, 1)) or min_count > MAX_REPEATS:
            return (DEAD,)
        if max_count == 1:
            return item
        run = (comma + item, repeats(max(min_count - 1, 0), max_count and max_count - 1))
        if run not in self._runs:
            self._runs[run] = self.rule([run[0]])
            self._repeats[self._runs[run]] = run[1]
        return (*item, self._runs[run])

    def live_rules(self) -> set[str]:
        """The rules that match some text."""
        live: set[str] = set()
        waiting: dict[str, list[tuple[str, Symbols]]] = defaultdict(list)
        pending = [(name, option) for name, options in self.rules.items() for option in options]
        while pending:
            entry = name, symbols = pending.pop()
            if name in live:
                continue
            for symbol in symbols:
                if symbol not in live and (symbol in self.rules or symbol == DEAD):
                    waiting[symbol].append(entry)
                    break
            else:
                live.add(name)
                pending += waiting.pop(name, ())
        return live

    def text(
        self,
        starts: Sequence[Symbols],
        live: set[str],
        terminals: Mapping[str, str],
        any_order: bool = True,
    ) -> str:
        """The Lark source of the live rules that `starts` reach, and of these `terminals`."""
        rules: Rules = {}
        pending = ["start"]
        dead = {DEAD, *self.rules.keys() - live}
        reordered: Rules = {"start": list(starts)}
        for name in pending:
            if name not in rules:
                if any_order and name in self.reordered:
                    reordered |= self.reordered[name](dead)
                options = reordered[name] if name in reordered else self.rules[name]
                rules[name] = list(filter(dead.isdisjoint, options))
                pending += map(_callee, filter(is_rule, chain.from_iterable(rules[name])))
        lines = self._bound_depth(rules) if len(rules) > MAX_DEPTH else []
        if sum(map(len, chain.from_iterable(rules.values()))) > _SHARE_TERMINALS_FROM:
            self._share_terminals(rules)
        for name, options in rules.items():
            body = _body(options)
            if name in self._repeats:
                body = f"({body}){self._repeats[name]}"
            lines.append(f"{name} : {body}")
        lines += [f"{name}: {body}" for name, body in terminals.items()]
        return "\n".join(lines) + "\n"

    def _share_terminals(self, rules: Rules) -> None:
        """llguidance makes a symbol for each use of a terminal, but only one for a rule."""
        symbols = chain.from_iterable(chain.from_iterable(rules.values()))
        uses = Counter(_callee(symbol) for symbol in symbols if symbol[0] != "%")
        if len(uses) + _SYMBOLS_PER_REPEAT * len(uses.keys() & self._repeats) > MAX_SYMBOLS:
            raise InvalidRequest(
                f"#: its grammar needs over {MAX_SYMBOLS:,} symbols, about two for each key; "
                "put repeated parts in $defs, or drop some properties"
            )
        shared = [symbol for symbol, count in uses.items() if count > 1 and not is_rule(symbol)]
        aliases = {symbol: f"t{number}" for number, symbol in enumerate(shared)}
        _rename(rules, aliases)
        rules.update({alias: [(symbol,)] for symbol, alias in aliases.items()})

    def _bound_depth(self, rules: Rules) -> list[str]:
        """Reach rules that lie too deep through one parametric rule, and return its definition.

        llguidance reads rules depth first on the native stack, which a long chain would overflow.
        It does not enter a rule that it is already reading, so each chain ends at that one.
        """
        entries = ["start"]
        seen = {"start"}
        for entry in entries:
            path = [chain.from_iterable(rules[entry])]
            while path:
                callees = map(_callee, path[-1])
                name = next((name for name in callees if name in rules and name not in seen), None)
                if name is None:
                    path.pop()
                    continue
                seen.add(name)
                stays = name in self._repeats or () in rules[name] or name.endswith("::_")
                if len(path) < MAX_DEPTH or stays:
                    path.append(chain.from_iterable(rules[name]))
                else:
                    entries.append(name)
        if len(entries) == 1:
            return []
        calls = {name: f"via{number}" for number, name in enumerate(entries)}
        _rename(rules, calls)
        rules["top"], rules["start"] = rules["start"], [(calls["start"],)]
        targets = enumerate(["top", *entries[1:]])
        hub = "via::_: " + " | ".join(f"{name} %if eq(_, {n})" for n, name in targets)
        # With two alternatives a call is not inlined, which llguidance fails to do for these.
        return [hub, *[f"via{n}: via::{n} | via::{n}" for n in range(len(entries))]]
