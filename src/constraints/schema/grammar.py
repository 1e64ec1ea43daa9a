"""A Lark grammar under construction, from which dead ends are removed before it is written."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from triton_stencil.errors import InvalidRequest

Symbols = tuple[str, ...]

# A rule that is never defined: whatever needs it is removed.
DEAD = "dead"
_INLINE_LENGTH = 24
# No context window holds more, and llguidance counts in 32 bits.
MAX_REPEATS = 1_000_000
MAX_SYMBOLS = 60_000  # llguidance numbers them in 16 bits, and adds some of its own.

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


class Grammar:
    """Rules have lower-case names. Any other symbol is a terminal that matches some text."""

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
                if symbol[0].islower() and symbol not in live:
                    waiting[symbol].append(entry)
                    break
            else:
                live.add(name)
                pending += waiting.pop(name, ())
        return live

    def text(self, starts: Iterable[Symbols], live: set[str], swaps: Mapping[str, str]) -> str:
        """`swaps` gives some terminals and rules another definition."""
        lines = []
        pending: list[tuple[str, Iterable[Symbols]]] = [("start", starts)]
        written = set()
        for name, alternatives in pending:
            options = []
            for symbols in alternatives:
                used = [symbol for symbol in symbols if symbol[0].islower()]
                if live.issuperset(used):
                    options.append(" ".join(symbols) or '""')
                    for symbol in used:
                        if symbol not in written:
                            written.add(symbol)
                            pending.append((symbol, self.rules[symbol]))
            body = " | ".join(options)
            if name in self._repeats:
                body = f"({body}){self._repeats[name]}"
            lines.append(f"{name}: {swaps.get(name, body)}")
        if sum(map(len, lines)) > MAX_SYMBOLS:
            symbols_used = {s for name in written for option in self.rules[name] for s in option}
            if len(symbols_used) > MAX_SYMBOLS:
                raise InvalidRequest(
                    f"#: its grammar needs over {MAX_SYMBOLS:,} symbols, about three for each "
                    "optional key; put repeated parts in $defs, or drop some properties"
                )
        lines += [f"{name}: {swaps.get(name, body)}" for body, name in self._terminals.items()]
        return "\n".join(lines) + "\n"
