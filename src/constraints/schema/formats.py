"""The known values of `format`, as regexes that follow each one's RFC."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import jsonschema_rs


class StringFormat(NamedTuple):
    """What the grammar allows for one format. `format_test` has the last word."""

    pattern: str  # Matches the whole decoded string, in JavaScript's dialect.
    max_length: int | None = None  # The standard's limit on its length.
    checked_later: bool = False  # Whether a model could well write an invalid match.


_HEX = "[0-9a-fA-F]"
_NON_ASCII = r"\u{80}-\u{10FFFF}"

# RFC 3339.
_LEAP_YEAR = "([0-9]{2}(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)"
_DAY = "((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_DATE = f"([0-9]{{4}}-{_DAY}|{_LEAP_YEAR}-02-29)"
_CLOCK = "([01][0-9]|2[0-3]):[0-5][0-9]"
_FRACTION = r"(\.[0-9]+)?"
# The offsets from UTC, in minutes, that the world's time zones have.
_ZONES = (
    *range(-12 * 60, 15 * 60, 60),
    *(hours * 60 + 30 for hours in (-10, -4, -3, 3, 4, 5, 6, 9, 10)),
    *(hours * 60 + 45 for hours in (5, 8, 12, 13)),
)


def _leap_second(zone: int) -> str:
    """A 61st second is valid only in the minute that is 23:59 in UTC."""

    def clock(minutes: int) -> str:
        return f"{minutes // 60 % 24:02}:{minutes % 60:02}"

    offset = f"[{'+' if zone > 0 else '-'}]{clock(abs(zone))}" if zone else "([Zz]|[+-]00:00)"
    return f"{clock(zone - 1)}:60{_FRACTION}{offset}"


_LEAP_SECONDS = "|".join(map(_leap_second, _ZONES))
_TIME = f"({_CLOCK}:[0-5][0-9]{_FRACTION}([Zz]|[+-]{_CLOCK})|{_LEAP_SECONDS})"
_N = "[0-9]+"
_HOURS = f"T{_N}(H({_N}M({_N}S)?)?|M({_N}S)?|S)"
_DURATION = f"P({_N}(Y({_N}M({_N}D)?)?|M({_N}D)?|D)({_HOURS})?|{_HOURS}|{_N}W)"

# RFC 3986, section 3.2.2.
_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_IPV4 = rf"{_OCTET}(\.{_OCTET}){{3}}"
_GROUP = f"{_HEX}{{1,4}}"


def _gap_after(max_count: int) -> str:
    """The `::` of an IPv6 address, after up to `max_count` groups."""
    return f"(:|({_GROUP}:){{1,{max_count}}}):" if max_count else "::"


_IPV6_STARTS = "|".join(
    [f"({_GROUP}:){{6}}", *(f"{_gap_after(n)}({_GROUP}:){{{5 - n}}}" for n in range(6))]
)
_IPV6 = f"(({_IPV6_STARTS})({_GROUP}:{_GROUP}|{_IPV4})|{_gap_after(6)}{_GROUP}|{_gap_after(7)})"

# RFC 1123 and RFC 5891. Hyphens in both third and fourth place mark an encoded international
# name. No regex can decode one, so a model that miscopies it is stopped by the final check.
_EDGE, _INNER = "[a-zA-Z0-9]", "[a-zA-Z0-9-]"
_LABEL = (
    f"({_EDGE}({_INNER}?{_EDGE}|{_INNER}{_EDGE}{_INNER}{{0,59}}{_EDGE})?"
    f"|({_EDGE}{_INNER}-{_EDGE}|({_EDGE}{_INNER}-{_EDGE}|xn--){_INNER}{{0,58}}{_EDGE}))"
)
_HOSTNAME = rf"({_LABEL}\.)*{_LABEL}"
_IDN_EDGE = f"[a-zA-Z0-9{_NON_ASCII}]"
_IDN_HOSTNAME = rf"{_IDN_EDGE}((-*|\.){_IDN_EDGE})*"


def _mailbox(letters: str, hostname: str) -> str:
    """RFC 5321, which allows 64 characters before the `@`."""
    atom = f"[a-zA-Z0-9{letters}!#$%&'*+/=?^_`{{|}}~-]"
    text = rf"[ !#-\[\]-~{letters}]"
    # An escape counts twice, and a second look-ahead is too costly beside `maxLength`.
    quoted = rf'"({text}{{0,62}}|({text}|\\[!-~]){{0,31}})"'
    local = rf'(?="|[^@]{{1,64}}@)({atom}(\.?{atom})*|{quoted})'
    return rf"{local}@({hostname}|\[({_IPV4}|[Ii][Pp][Vv]6:{_IPV6})\])"


# RFC 3987: the characters that an IRI adds to a URI, and those that only its query may hold.
_IRI_LETTERS = r"\u{A0}-\u{D7FF}\u{F900}-\u{FDCF}\u{FDF0}-\u{FFEF}\u{E1000}-\u{EFFFD}" + "".join(
    rf"\u{{{plane:X}0000}}-\u{{{plane:X}FFFD}}" for plane in range(1, 14)
)
_PRIVATE_LETTERS = r"\u{E000}-\u{F8FF}\u{F0000}-\u{FFFFD}\u{100000}-\u{10FFFD}"
_PERCENT = f"%{_HEX}{{2}}"


def _uri(letters: str = "", private: str = "", *, or_relative: bool = False) -> str:
    """RFC 3986."""
    plain = "a-zA-Z0-9._~!$&'()*+,;="

    def char(extra: str) -> str:
        return f"([{plain}{letters}{extra}-]|{_PERCENT})"

    scheme = "[a-zA-Z][a-zA-Z0-9+.-]*:"
    literal = rf"\[({_IPV6}|[Vv]{_HEX}+\.[{plain}:-]+)\]"
    authority = f"({char(':')}*@)?({char('')}*|{literal})(:[0-9]*)?"
    tail = f"(/{char(':@/')}*)?"
    path = f"{char(':@')}{char(':@/')}*"
    rooted = f"//{authority}{tail}|/({path})?"
    if or_relative:
        start = f"(({scheme})?({rooted})?|{scheme}{path}|{char('@')}+{tail})"
    else:
        start = f"{scheme}({rooted}|{path})?"
    return rf"{start}(\?{char(':@/?' + private)}*)?(#{char(':@/?')}*)?"


# RFC 6570.
_NAME = f"([a-zA-Z0-9_]|{_PERCENT})"
_VARIABLE = rf"{_NAME}(\.?{_NAME})*(\*|:[1-9][0-9]{{0,3}})?"
_TEMPLATE = (
    rf"([!#$&-;=?-\[\]_a-z~{_IRI_LETTERS}{_PRIVATE_LETTERS}]|{_PERCENT}"
    rf"|\{{[+#./;?&=,!@|]?{_VARIABLE}(,{_VARIABLE})*\}})*"
)
# RFC 6901.
_POINTER = "(/([^~]|~[01])*)?"

FORMATS = {
    "date": StringFormat(_DATE),
    "time": StringFormat(_TIME),
    "date-time": StringFormat(f"{_DATE}[Tt]{_TIME}"),
    "duration": StringFormat(_DURATION),
    "email": StringFormat(_mailbox("", _HOSTNAME)),
    "hostname": StringFormat(_HOSTNAME, 253),
    # Which letters a name may hold, and beside which others, takes Unicode's tables.
    "idn-email": StringFormat(_mailbox(_NON_ASCII, _IDN_HOSTNAME), checked_later=True),
    "idn-hostname": StringFormat(_IDN_HOSTNAME, 253, checked_later=True),
    "ipv4": StringFormat(_IPV4),
    "ipv6": StringFormat(_IPV6),
    "uri": StringFormat(_uri()),
    "uri-reference": StringFormat(_uri(or_relative=True)),
    "iri": StringFormat(_uri(_IRI_LETTERS, _PRIVATE_LETTERS)),
    "iri-reference": StringFormat(_uri(_IRI_LETTERS, _PRIVATE_LETTERS, or_relative=True)),
    "uri-template": StringFormat(_TEMPLATE),
    "uuid": StringFormat(f"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}"),
    "json-pointer": StringFormat(_POINTER),
    "relative-json-pointer": StringFormat(f"(0|[1-9][0-9]*)(#|{_POINTER})"),
    # Groups nest, so no regex describes regexes.
    "regex": StringFormat(r"[\s\S]*", checked_later=True),
}


@cache
def format_test(name: str) -> Callable[[str], bool]:
    return jsonschema_rs.Draft202012Validator({"format": name}, validate_formats=True).is_valid
