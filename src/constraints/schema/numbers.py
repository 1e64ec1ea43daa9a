"""A number shape as Lark terminals: in plain decimals, and in every way that it is written."""

from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from math import ceil, floor
from typing import NamedTuple

from triton_stencil.constraints.schema.digits import (
    Terminals,
    TooManyStates,
    decimals,
    define,
    unsigned_decimals,
)
from triton_stencil.constraints.schema.scalars import holds_number, intersect_numbers
from triton_stencil.constraints.schema.shapes import Bound, Number, Rational

MAX_LISTED = 2000
# In a longer `enum`, an exponent may follow only a mantissa with one digit before its point.
MAX_SHIFTED_VALUES = 50
# Under a bound or a step, a mantissa has up to this many digits before its point.
MANTISSA_DIGITS = 3
# The significant digits of a multiple that is written with an exponent. Remainders cost more.
STEP_DIGITS = 20
REMAINDER_STEP_DIGITS = 4
# Trailing zeros: the one way to spell a plain decimal twice.
PADDED = r"/.*\.[0-9]*0/"
_ANY_EXPONENT = "[eE][+-]?[0-9]+"
_ANY_POSITIVE = r"(0\.0*[1-9][0-9]*|[1-9][0-9]*(\.[0-9]+)?)"
_ZERO = rf"/-?0(\.0+)?({_ANY_EXPONENT})?/"


class NumberTerminal(NamedTuple):
    """A number shape in Lark: `expression` has every spelling, and `plain` no exponent."""

    expression: str  # Empty if no number fits.
    plain: str
    terminals: Terminals  # Those that the expressions name.
    exact: bool = True  # False if `multipleOf` is left to the final check.


@lru_cache(1024)
def number_terminal(shape: Number) -> NumberTerminal:
    if shape.values is not None:
        return _listed(shape.values)
    try:
        return _ranged(shape)
    except TooManyStates:
        if (multiples := _few_multiples(shape)) is not None:
            return _listed(multiples)
    step = shape.step and Fraction(1, 10 ** decimals(shape.step))
    return _ranged(shape._replace(step=step, avoided_steps=frozenset()))._replace(exact=False)


def _few_multiples(shape: Number) -> tuple[Rational, ...] | None:
    if not (shape.low and shape.high and shape.step):
        return None
    first, last = (Fraction(bound.value) / shape.step for bound in (shape.low, shape.high))
    if last - first > MAX_LISTED:
        return None
    multiples = (shape.step * times for times in range(ceil(first), floor(last) + 1))
    return tuple(value for value in multiples if holds_number(shape, value))


def _listed(values: tuple[Rational, ...]) -> NumberTerminal:
    spellings, plain = [], []
    shifts = range(MANTISSA_DIGITS if len(values) <= MAX_SHIFTED_VALUES else 1)
    for value in values:
        plain.append(f'"{_spell(value)}"')
        spellings.append(f"/{_padded(value)}/" if value else _ZERO)
        if value and len(values) <= MAX_LISTED:
            for exponent in (_magnitude(value) - shift for shift in shifts):
                if exponent >= 0 or value % 1:
                    sign = r"\+?" if exponent >= 0 else "-"
                    mantissa = _padded(value / Fraction(10) ** exponent)
                    spellings.append(f"/{mantissa}[eE]{sign}0*{abs(exponent)}/")
    return NumberTerminal(" | ".join(spellings), " | ".join(plain), {})


def _spell(value: Rational) -> str:
    places = decimals(value)
    return format(Decimal(f"{int(value * 10**places)}e-{places}"), "f")


def _padded(value: Rational) -> str:
    return _spell(value).replace(".", r"\.") + ("0*" if value % 1 else r"(\.0+)?")


def _magnitude(value: Rational) -> int:
    return Decimal(_spell(value)).adjusted()


def _ranged(shape: Number) -> NumberTerminal:
    terminals: Terminals = {}
    spellings, plain = [], []
    if holds_number(shape, 0):
        spellings.append(_ZERO)
        plain.append('"0"' if shape.step and not shape.step % 1 else r"/0(\.0+)?/")
    for sign, side in (("", shape), ('"-" ', _scaled(shape, -1))):
        if positive := intersect_numbers(side, Number(low=Bound(0, exclusive=True))):
            plain += [sign + text for text in unsigned_decimals(positive, terminals, padded=False)]
            written = [*unsigned_decimals(positive, terminals), *_scientific(positive, terminals)]
            spellings += [sign + text for text in written]
    return NumberTerminal(" | ".join(spellings if plain else ()), " | ".join(plain), terminals)


def _scaled(shape: Number, factor: Rational) -> Number:
    low, high = (
        end and Bound(end.value * factor, end.exclusive) for end in (shape.low, shape.high)
    )
    size = max(factor, -factor)
    return Number(
        None,
        frozenset(value * factor for value in shape.excluded),
        *((low, high) if factor > 0 else (high, low)),
        shape.step and shape.step * size,
        frozenset(step * size for step in shape.avoided_steps),
    )


def _scientific(shape: Number, terminals: Terminals) -> Iterator[str]:
    """For a shape of positive numbers. Runs of exponents that allow the same mantissas are one."""
    edges = [*shape.excluded, *[bound.value for bound in (shape.low, shape.high) if bound]]
    edges = [edge for edge in edges if edge > 0]
    steps = [*shape.avoided_steps, *filter(None, [shape.step])]
    if not edges and not steps:
        yield f"/{_ANY_POSITIVE}{_ANY_EXPONENT}/"
        return
    is_round = all(step == Fraction(10) ** _magnitude(step) for step in steps)
    reach = STEP_DIGITS if is_round else REMAINDER_STEP_DIGITS
    notable = {
        _magnitude(value) + shift
        for values, most in ((edges, 1), (steps, reach))
        for value in values
        for shift in range(-MANTISSA_DIGITS, most + 1)
    }
    whole = bool(shape.step and not shape.step % 1)
    starts = sorted({*notable, *[exponent + 1 for exponent in notable], 0})
    runs: dict[str, list[str]] = {}
    for first, after in pairwise([None, *starts, None]):
        exponent = starts[0] - 1 if first is None else first
        # Past `reach` digits the mantissa is held to the same step, so the value is still a
        # multiple.
        capped = min([exponent, *[_magnitude(step) + reach for step in steps]])
        if (whole and exponent < 0) or (shape.avoided_steps and capped < exponent):
            continue
        if options := _mantissas(
            shape, exponent, capped, 1 if whole else Fraction(1, 10), terminals
        ):
            last = None if after is None else after - 1
            runs.setdefault(" | ".join(options), []).extend(_exponents(first, last, terminals))
    for mantissas, exponents in runs.items():
        yield f"{define(mantissas, terminals)} {define(' | '.join(exponents), terminals)}"


def _mantissas(
    shape: Number, exponent: int, of_step: int, least: Rational, terminals: Terminals
) -> list[str]:
    scaled = _scaled(shape, Fraction(10) ** -exponent)
    excluded = frozenset(value for value in scaled.excluded if least <= value < 10**MANTISSA_DIGITS)
    step = shape.step and shape.step * Fraction(10) ** -of_step
    usual = Number(low=Bound(least), high=Bound(10**MANTISSA_DIGITS, exclusive=True))
    mantissas = intersect_numbers(scaled._replace(excluded=excluded, step=step), usual)
    return unsigned_decimals(mantissas, terminals) if mantissas else []


def _exponents(first: int | None, last: int | None, terminals: Terminals) -> list[str]:
    """A run that lies on one side of zero. None is no end."""
    sign = r"\+?"
    if first is None or first < 0:
        sign, first, last = "-", -(last or 0), first and -first
    sizes = Number(low=Bound(first), high=None if last is None else Bound(last), step=1)
    options = unsigned_decimals(sizes, terminals, padded=False)
    return [f"/[eE]{sign}0*/ {option}" for option in options] + ["/[eE]-0+/"] * (first == 0)
