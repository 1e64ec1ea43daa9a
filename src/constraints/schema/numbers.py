"""A number shape as a Lark terminal, with a bounded number of digits."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import islice, pairwise
from math import ceil, floor

from triton_stencil.constraints.schema.grammar import Grammar, literal
from triton_stencil.constraints.schema.scalars import holds_number
from triton_stencil.constraints.schema.shapes import Number, Rational

WHOLE_DIGITS = 20  # Any 64-bit integer.
FRACTION_DIGITS = 20  # Any double that is printed without an exponent.
# Longer decimals can round to a neighbour when a client reads them as doubles.
EXACT_DIGITS = 15
MAX_STATES = 6000
MAX_LISTED = 2000
# Exponents and trailing zeros: the ways to spell one number twice.
RESPELLINGS = r"/.*([eE].*|\.[0-9]*0)/"
_SCIENTIFIC = rf"/[1-9](\.[0-9]{{1,{FRACTION_DIGITS}}})?[eE][+-]?[0-9]{{1,2}}/"
_UNSIGNED = f"[1-9][0-9]{{0,{WHOLE_DIGITS - 1}}}"
_ANY_INTEGER = f"/0|-?{_UNSIGNED}/"
_FRACTION = rf"(\.[0-9]{{1,{FRACTION_DIGITS}}})?"
# Not -0, which is 0 again.
_SMALL_NEGATIVE = rf"-0\.0{{0,{FRACTION_DIGITS // 2}}}[1-9][0-9]{{0,{FRACTION_DIGITS - 1}}}"
_ANY_NUMBER = f"/(0|-?{_UNSIGNED}){_FRACTION}|{_SMALL_NEGATIVE}|-?{_SCIENTIFIC[1:-1]}/"
_COMMON = {Number(): _ANY_NUMBER, Number(step=1): _ANY_INTEGER}


# For each step that a number must avoid and still could hit: the step, and the remainder so far.
_Avoided = tuple[tuple[int, int], ...]


class TooManyStates(Exception):
    """The remainders of a large `multipleOf` need too large an automaton."""


def number_expression(shape: Number, grammar: Grammar) -> str | None:
    """None if no number fits. Raises `TooManyStates`."""
    if shape.values is not None:
        return " | ".join(literal(_spell(value)) for value in shape.values)
    if shape in _COMMON:
        return _COMMON[shape]
    digits = _Digits(shape, grammar)
    options = []
    for low, high in digits.intervals():
        if high >= 0:
            options += digits.unsigned(max(low, 0), high)
        if low < 0:
            options += [f'"-" {option}' for option in digits.unsigned(max(-high, 1), -low)]
    if not (shape.step or shape.avoided_steps or shape.excluded):
        if not shape.high and not (shape.low and shape.low.value > 0):
            options.append(_SCIENTIFIC)
        if not shape.low and not (shape.high and shape.high.value < 0):
            options.append(f'"-" {_SCIENTIFIC}')
    return " | ".join(options) or None


def nearest_multiples(shape: Number) -> tuple[Rational, ...]:
    """The values of a shape that are nearest to zero."""
    step = shape.step or 1
    start = max(0, shape.low.value if shape.low else 0)
    centre = min(start, shape.high.value if shape.high else start) // step
    near = (step * (centre + sign * far) for far in range(MAX_LISTED * 2) for sign in (1, -1))
    fitting = dict.fromkeys(value for value in near if holds_number(shape, value))
    return tuple(islice(fitting, MAX_LISTED))


def _decimals(value: Rational) -> int:
    places = 0
    while 10**places % value.denominator:
        places += 1
    return places


def _spell(value: Rational) -> str:
    places = _decimals(value)
    whole, fraction = divmod(int(abs(value) * 10**places), 10**places)
    return "-" * (value < 0) + str(whole) + (f".{fraction:0{places}}" if places else "")


class _Digits:
    """Reads a number as an integer, scaled by the most decimal places that it may have."""

    def __init__(self, shape: Number, grammar: Grammar) -> None:
        self._shape = shape
        self._grammar = grammar
        self._states: dict[tuple[int, int, int, int, _Avoided], str | None] = {}
        self._whole, self._places = _digit_limits(shape)
        self._scale: int = 10**self._places
        # A scaled value is a multiple of p/q when p divides it.
        self._step = Fraction(shape.step * self._scale).numerator if shape.step else 1
        self._avoided = tuple(
            (Fraction(step * self._scale).numerator, 0) for step in sorted(shape.avoided_steps)
        )

    def intervals(self) -> Iterator[tuple[int, int]]:
        """The runs of scaled values that the bounds and the exclusions leave."""
        shape, scale = self._shape, self._scale
        high = 10**self._whole * scale - 1
        low = -high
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

    def unsigned(self, low: int, high: int) -> list[str]:
        """Alternatives for a run of scaled values that are not negative."""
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
        return rf"(\.[0-9]{{1,{self._places}}})?" if self._places else ""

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
            return "" if may_stop else None
        point = r"\." if count == self._places else ""
        if self._step == 1 and not avoided and low == 0:
            if high == 10**count - 1 and count > self._places:
                return f"/[0-9]{{{count - self._places}}}{self._any_fraction()}/"
            if high in (0, 10**count - 1) and count <= self._places:
                return f"/({point}{'[0-9]' if high else '0'}{{1,{count}}})?/"
        unit = 10 ** (count - 1)
        digits_by_rest: dict[str, str] = {}
        for digit in range(low // unit, high // unit + 1):
            at = digit * unit
            bounds = max(low - at, 0), min(high - at, unit - 1)
            still = tuple((step, (left + at) % step) for step, left in avoided)
            rest = self._rest(count - 1, *bounds, (remainder + at) % self._step, still)
            if rest is not None:
                digits_by_rest[rest] = digits_by_rest.get(rest, "") + str(digit)
        body = " | ".join(f"/{point}[{digits}]/ {rest}" for rest, digits in digits_by_rest.items())
        if may_stop and count <= self._places:
            return self._grammar.terminal(f"({body})?") if body else ""
        return self._grammar.terminal(body) if body else None


def _digit_limits(shape: Number) -> tuple[int, int]:
    """The most digits before and after the point: enough to reach whatever the bounds enclose."""
    bounds = [bound for bound in (shape.low, shape.high) if bound]
    nearest = max(0, shape.low.value if shape.low else 0, -shape.high.value if shape.high else 0)
    needed = len(str(int(max(nearest, shape.step or 0)))) + 1
    if shape.step == 1:
        return max(WHOLE_DIGITS, needed), 0
    if shape.step:
        places = _decimals(shape.step)
        return max(EXACT_DIGITS - places, needed), places
    if shape.avoided_steps:
        whole, places = max(EXACT_DIGITS - 6, needed), 6
    else:
        edges = [*shape.excluded, *[bound.value for bound in bounds if bound.exclusive]]
        whole = max(WHOLE_DIGITS, needed)
        sizes = [len(str(int(edge)).lstrip("-")) for edge in edges]
        places = max(2, EXACT_DIGITS - max(sizes)) if sizes else FRACTION_DIGITS
    spans = list(shape.avoided_steps)
    if len(bounds) == 2:
        spans.append(bounds[1].value - bounds[0].value or bounds[0].value)
    return whole, max([places, *[_decimals(span) + 1 for span in spans if -1 < span < 1]])
