"""The decimals of a number shape, without an exponent, as Lark terminals: one for each digit."""

from collections.abc import Iterator
from fractions import Fraction
from hashlib import blake2b
from itertools import pairwise
from math import ceil, floor

from triton_stencil.constraints.schema.shapes import Number, Rational

# Terminals cannot recurse, so remainders are followed for this many digits. Whether a longer
# number is a multiple is left to the final check.
REMAINDER_DIGITS = 20
MAX_STATES = 6000

# Definitions by name. A name comes from its definition, so that cached ones can share a grammar.
Terminals = dict[str, str]
# For each step that a number must avoid and still could hit: the step, and the remainder so far.
_Avoided = tuple[tuple[int, int], ...]


class TooManyStates(Exception):
    """The remainders of a large `multipleOf` need too large an automaton."""


def decimals(value: Rational) -> int:
    places = 0
    while 10**places % value.denominator:
        places += 1
    return places


def define(expression: str, terminals: Terminals) -> str:
    name = f"D{blake2b(expression.encode(), digest_size=6).hexdigest().upper()}"
    terminals[name] = expression
    return name


def unsigned_decimals(shape: Number, terminals: Terminals, padded: bool = True) -> list[str]:
    """Alternatives for the values that are not negative. Raises `TooManyStates`.

    `padded` allows zeros past the last decimal place of the shape's step, as in 3.0.
    """
    return _Digits(shape, terminals, padded).alternatives()


class _Digits:
    """Reads a number as an integer, scaled by the decimal places that can matter.

    Without a step there is one more place, which stands for all the digits from there on.
    """

    def __init__(self, shape: Number, terminals: Terminals, padded: bool) -> None:
        self._shape = shape
        self._terminals = terminals
        self._states: dict[tuple[int, int, int, int, _Avoided], str | None] = {}
        edges = [*shape.excluded, *[bound.value for bound in (shape.low, shape.high) if bound]]
        if shape.step:
            self._places = decimals(shape.step)
        else:
            self._places = 1 + max(map(decimals, [*edges, *shape.avoided_steps]), default=0)
        self._scale: int = 10**self._places
        # A scaled value is a multiple of p/q when p divides it.
        self._step = Fraction(shape.step * self._scale).numerator if shape.step else 1
        self._avoided = tuple(
            (Fraction(step * self._scale).numerator, 0) for step in sorted(shape.avoided_steps)
        )
        self._padding = ("0*" if self._places else r"(\.0+)?") if padded else ""
        self._whole = len(str(int(max([0, *edges, shape.step or 0]))))
        if self._step > 1 or self._avoided:
            self._whole = max(self._whole + 1, REMAINDER_DIGITS)
            if shape.high and len(str(int(shape.high.value))) > REMAINDER_DIGITS:
                nearest = max(shape.low.value if shape.low else 0, shape.step or 0)
                self._whole = max(len(str(int(nearest))) + 1, REMAINDER_DIGITS)

    def alternatives(self) -> list[str]:
        options = [option for run in self._intervals() for option in self._unsigned(*run)]
        high = self._shape.high
        most = len(str(int(high.value))) - 2 if high else None
        count, steps = self._whole + self._places, [self._step, *dict(self._avoided)]
        if most is None and steps != [1] and not any(10**count % step for step in steps):
            # Only the last digits bear on a step such as 2 or 0.25.
            last = self._rest(count, 0, 10**count - 1, 0, self._avoided)
            options += [f"/[1-9][0-9]*/ {last}"] if last else []
        elif most is None or most >= self._whole:
            longer = f"[0-9]{{{self._whole},{'' if most is None else most}}}"
            options.append(f"/[1-9]{longer}{self._any_fraction()}/")
        return options

    def _intervals(self) -> Iterator[tuple[int, int]]:
        """The runs of scaled values that the bounds and the exclusions leave."""
        shape, scale = self._shape, self._scale
        low, high = 0, 10**self._whole * scale - 1
        if shape.low:
            edge = shape.low.value * scale
            low = max(low, floor(edge) + 1 if shape.low.exclusive else ceil(edge))
        if shape.high:
            edge = shape.high.value * scale
            high = min(high, ceil(edge) - 1 if shape.high.exclusive else floor(edge))
        holes = [value * scale for value in shape.excluded]
        inside = sorted(int(hole) for hole in holes if low <= hole <= high and hole % 1 == 0)
        for before, after in pairwise([low - 1, *inside, high + 1]):
            if after - before > 1:
                yield before + 1, after - 1

    def _unsigned(self, low: int, high: int) -> list[str]:
        options, free_lengths = [], []
        for length in range(len(str(low // self._scale)), len(str(high // self._scale)) + 1):
            count = length + self._places
            first, last = (10 ** (count - 1) if length > 1 else 0), 10**count - 1
            if self._step == 1 and not self._avoided and 0 < first >= low and last <= high:
                free_lengths.append(length - 1)
            elif option := self._rest(count, max(low, first), min(high, last), 0, self._avoided):
                options.append(option)
        if free_lengths:
            more = f"[0-9]{{{free_lengths[0]},{free_lengths[-1]}}}"
            options.append(f"/[1-9]{more}{self._any_fraction()}/")
        return options

    def _any_fraction(self) -> str:
        return rf"(\.{self._any_places(self._places)})?" if self._places else self._padding

    def _any_places(self, count: int) -> str:
        return f"[0-9]{{1,{count}}}{self._padding}" if self._shape.step else "[0-9]+"

    def _rest(
        self, count: int, low: int, high: int, remainder: int, avoided: _Avoided
    ) -> str | None:
        """The last `count` digits, from `low` to `high`, after digits that left `remainder`."""
        avoided = tuple((step, left) for step, left in avoided if -left % step <= high)
        state = (count, low, high, remainder, avoided)
        if state not in self._states:
            if len(self._states) > MAX_STATES and (self._step > 1 or avoided):
                raise TooManyStates
            self._states[state] = self._write_rest(*state)
        return self._states[state]

    def _write_rest(
        self, count: int, low: int, high: int, remainder: int, avoided: _Avoided
    ) -> str | None:
        if low + -(low + remainder) % self._step > high:
            return None
        may_stop = low == 0 and remainder == 0 and all(left for _, left in avoided)
        if count == 0:
            return (self._padding and f"/{self._padding}/") if may_stop else None
        point = r"\." if count == self._places else ""
        if self._step == 1 and not avoided and (run := self._run(count, low, high, point)):
            return run
        unit = 10 ** (count - 1)
        digits_by_rest: dict[str, str] = {}
        for digit in range(low // unit, high // unit + 1):
            at = digit * unit
            bounds = max(low - at, 0), min(high - at, unit - 1)
            still = tuple((step, (left + at) % step) for step, left in avoided)
            rest = self._rest(count - 1, *bounds, (remainder + at) % self._step, still)
            if rest is not None:
                digits_by_rest[rest] = digits_by_rest.get(rest, "") + str(digit)
        options = [f"/{point}[{digits}]/ {rest}" for rest, digits in digits_by_rest.items()]
        if count == 1 and not self._shape.step and options:
            [digits] = digits_by_rest.values()
            tails = {"0": "0+", "123456789": "0*[1-9][0-9]*"}
            options = [f"/{point}{tails.get(digits, '[0-9]+')}/"]
        body = " | ".join(options)
        if may_stop and count <= self._places:
            return define(f"({body})?", self._terminals) if body else ""
        return define(body, self._terminals) if body else None

    def _run(self, count: int, low: int, high: int, point: str) -> str | None:
        """Many digits at once where they are alike. Bounds such as 5e-324 have hundreds."""
        whole = count - self._places
        if high == 0:
            zeros = r"(\.0+)?" if self._places else self._padding
            return f"/0{{{whole}}}{zeros}/" if whole > 0 else f"/({point}0+)?/"
        if high != 10**count - 1:
            return None
        if low == 0 and whole > 0:
            return f"/[0-9]{{{whole}}}{self._any_fraction()}/"
        if low == 0:
            return f"/({point}{self._any_places(count)})?/"
        leading = count - len(str(low))
        if whole > 0 or leading < 2 or self._shape.step:
            return None
        rest = self._rest(count - leading, low, 10 ** (count - leading) - 1, 0, ())
        sooner = f"/{point}0{{0,{leading - 1}}}[1-9][0-9]*/"
        return define(f"{sooner} | /{point}0{{{leading}}}/ {rest}", self._terminals)
