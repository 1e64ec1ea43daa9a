"""A Lark grammar under construction, from which dead ends are removed before it is written."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain

from triton_stencil.errors import InvalidRequest

Symbols = tuple[str, ...]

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


def string_literal(value: str) -> str:
    """The symbol for a JSON string, in its one spelling."""
    return literal(_quote(value))


def repeats(least: int, most: int | None) -> str:
    if most is None or most > MAX_REPEATS:
        return f"{{{least},}}" if least else "*"
    return f"{{{least},{most}}}"


def is_rule(symbol: str) -> bool:
    """Any other symbol is a terminal that matches some text."""
    return symbol[0].islower()


def _rename(rules: dict[str, list[Symbols]], names: Mapping[str, str]) -> None:
    for name, options in rules.items():
        rules[name] = [tuple(map(names.get, symbols, symbols)) for symbols in options]


class Grammar:
    def __init__(self) -> None:
        self.rules: dict[str, Sequence[Symbols]] = {}
        self._choices: dict[tuple[Symbols, ...], Symbols] = {}
        self._runs: dict[tuple[Symbols, str], str] = {}
        self._repeats: dict[str, str] = {}
        self._terminals: dict[str, str] = {}

    def terminal(self, expression: str) -> str:
        return self._terminals.setdefault(expression, f"T{len(self._terminals)}")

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

    def separated(self, item: Symbols, comma: Symbols, least: int, most: int | None) -> Symbols:
        """One or more of `item`."""
        if (most is not None and most < max(least, 1)) or least > MAX_REPEATS:
            return (DEAD,)
        if most == 1:
            return item
        run = (comma + item, repeats(max(least - 1, 0), most and most - 1))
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

    def text(self, starts: Sequence[Symbols], live: set[str], swaps: Mapping[str, str]) -> str:
        """`swaps` gives some terminals and rules another definition."""
        rules: dict[str, list[Symbols]] = {}
        pending = ["start"]
        dead = {DEAD, *self.rules.keys() - live}
        for name in pending:
            if name not in rules:
                options = starts if name == "start" else self.rules[name]
                rules[name] = list(filter(dead.isdisjoint, options))
                pending += filter(live.__contains__, chain.from_iterable(rules[name]))
        lines = self._bound_depth(rules) if len(rules) > MAX_DEPTH else []
        if sum(map(len, chain.from_iterable(rules.values()))) > _SHARE_TERMINALS_FROM:
            self._share_terminals(rules)
        for name, options in rules.items():
            body = " | ".join([" ".join(symbols) or '""' for symbols in options])
            if name in self._repeats:
                body = f"({body}){self._repeats[name]}"
            lines.append(f"{name}: {swaps.get(name, body)}")
        lines += [f"{name}: {swaps.get(name, body)}" for body, name in self._terminals.items()]
        return "\n".join(lines) + "\n"

    def _share_terminals(self, rules: dict[str, list[Symbols]]) -> None:
        """llguidance makes a symbol for each use of a terminal, but only one for a rule."""
        uses = Counter(chain.from_iterable(chain.from_iterable(rules.values())))
        if len(uses) + _SYMBOLS_PER_REPEAT * len(uses.keys() & self._repeats) > MAX_SYMBOLS:
            raise InvalidRequest(
                f"#: its grammar needs over {MAX_SYMBOLS:,} symbols, about two for each key; "
                "put repeated parts in $defs, or drop some properties"
            )
        shared = [symbol for symbol, count in uses.items() if count > 1 and not is_rule(symbol)]
        aliases = {symbol: f"t{number}" for number, symbol in enumerate(shared)}
        _rename(rules, aliases)
        rules.update({alias: [(symbol,)] for symbol, alias in aliases.items()})

    def _bound_depth(self, rules: dict[str, list[Symbols]]) -> list[str]:
        """Reach rules that lie too deep through one parametric rule, and return its definition.

        llguidance reads rules depth first on the native stack, which a long chain would overflow.
        It does not enter a rule that it is already reading, so each chain ends at that one.
        """
        entries = ["start"]
        seen = {"start"}
        for entry in entries:
            path = [chain.from_iterable(rules[entry])]
            while path:
                name = next((name for name in path[-1] if name in rules and name not in seen), None)
                if name is None:
                    path.pop()
                    continue
                seen.add(name)
                if len(path) < MAX_DEPTH or name in self._repeats or () in rules[name]:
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
