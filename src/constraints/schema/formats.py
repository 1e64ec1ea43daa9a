"""The known values of `format`, as regexes over a JSON string's escaped body."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import jsonschema_rs


class Format(NamedTuple):
    inner: str  # Matches only valid strings: all the usual ones.
    outer: str = ".*"  # Matches every valid string, so its complement holds only invalid ones.
    most: int | None = None


_HEX = "[0-9a-fA-F]"
_LEAP_YEAR = "([0-9]{2}(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)"
_YEAR = "([1-9][0-9]{3}|0([1-9][0-9]{2}|0([1-9][0-9]|0[1-9])))"
_DAY = "((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_DATE = f"({_YEAR}-{_DAY}|{_LEAP_YEAR}-02-29)"
_CLOCK = "([01][0-9]|2[0-3]):[0-5][0-9]"
_TIME = rf"{_CLOCK}:[0-5][0-9](\.[0-9]{{1,9}})?(Z|[+-]{_CLOCK})"
_N = "[0-9]{1,9}"
_HOURS = f"T({_N}H({_N}M({_N}S)?)?|{_N}M({_N}S)?|{_N}S)"
_DURATION = f"P(({_N}Y({_N}M({_N}D)?)?|{_N}M({_N}D)?|{_N}D)({_HOURS})?|{_HOURS}|{_N}W)"

_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_IPV4 = rf"{_OCTET}(\.{_OCTET}){{3}}"
_GROUP = f"{_HEX}{{1,4}}"


def _groups(most: int) -> str:
    return f"({_GROUP}(:{_GROUP}){{0,{most - 1}}})?" if most else ""


_IPV6 = "({})".format(
    "|".join(
        [f"{_GROUP}(:{_GROUP}){{7}}", f"::([fF]{{4}}:)?{_IPV4}"]
        + [":".join([_GROUP] * before) + "::" + _groups(7 - before) for before in range(8)]
    )
)
# Two hyphens in a row could begin an encoded international name, which has rules of its own.
_LABEL = "[a-zA-Z0-9](-?[a-zA-Z0-9]){0,30}"
_ATOM = "[a-zA-Z0-9_%+'-]"
_EMAIL = rf"{_ATOM}(\.?{_ATOM}){{0,31}}@({_LABEL}\.){{1,3}}[a-zA-Z]{{2,24}}"


def _uri(letters: str) -> tuple[str, str]:
    """An absolute reference and a relative one."""

    def char(extra: str) -> str:
        return f"([a-zA-Z0-9{letters}._~!$&'()*+,;={extra}-]|%{_HEX}{{2}})"

    host = rf"({char(':')}+@)?({char('')}+|\[{_IPV6}\])(:[0-9]{{1,5}})?"
    tail = f"(/{char(':@/')}*)?"
    rooted = f"//({host})?{tail}|/({char(':@')}{char(':@/')}*)?"
    end = rf"(\?{char(':@/?')}*)?(#{char(':@/?')}*)?"
    absolute = f"[a-zA-Z][a-zA-Z0-9+.-]{{0,31}}:({rooted}|{char(':@')}+{tail}){end}"
    return absolute, f"({rooted}|{char('@')}+{tail})?{end}"


_URI, _RELATIVE_URI = _uri("")
_IRI, _RELATIVE_IRI = _uri(r"\u{A0}-\u{200D}\u{2030}-\u{D7FF}")
_VARIABLE = r"[a-zA-Z0-9_]+(\*|:[1-9][0-9]{0,2})?"
_TEMPLATE = (
    rf"([a-zA-Z0-9!#$&()*+,./:;=?@_~-]|%{_HEX}{{2}}|\{{[+#./;?&]?{_VARIABLE}(,{_VARIABLE})*\}})*"
)
_POINTER = r'(/([^"\\\x00-\x1F/~]|~[01])*)*'
_CLASS = r"\[\^?(a-z|A-Z|0-9|a-f|A-F|[a-zA-Z0-9_ .,:/@+]|\\\\[dws])+-?\]"
_PIECE = rf"([a-zA-Z0-9 _.,:;/@#%=<>!'-]|\\\\[dwsDWS.+*?()/|$]|{_CLASS})"
_TIMES = r"([*+?]|\{[0-9],?\}|\{[01],[1-9][0-9]?\})?"
_FLAT = f"({_PIECE}{_TIMES})+"
_BRANCH = rf"\^?(({_PIECE}|\({_FLAT}(\|{_FLAT})*\)){_TIMES})*\$?"

FORMATS = {
    "date": Format(_DATE, "[0-9]{4}-[0-9]{2}-[0-9]{2}"),
    "time": Format(_TIME, "[0-9]{2}:[0-9]{2}:.*"),
    "date-time": Format(f"{_DATE}T{_TIME}", "[0-9]{4}-[0-9]{2}-[0-9]{2}.+"),
    "duration": Format(_DURATION, "P.+"),
    "email": Format(_EMAIL, ".*@.*"),
    "idn-email": Format(_EMAIL, ".*@.*"),
    "hostname": Format(rf"{_LABEL}(\.{_LABEL})*", "[a-zA-Z0-9.-]*", 253),
    "idn-hostname": Format(rf"{_LABEL}(\.{_LABEL})*", "[^ ]*", 253),
    "ipv4": Format(_IPV4, r"[0-9]+(\.[0-9]+){3}"),
    "ipv6": Format(_IPV6, "[0-9a-fA-F.]*:[0-9a-fA-F.:]*"),
    "uri": Format(_URI, "[a-zA-Z][a-zA-Z0-9+.-]*:[^ ]*"),
    "uri-reference": Format(f"{_URI}|{_RELATIVE_URI}", "[^ ]*"),
    "iri": Format(_IRI, "[a-zA-Z][a-zA-Z0-9+.-]*:[^ ]*"),
    "iri-reference": Format(f"{_IRI}|{_RELATIVE_IRI}", "[^ ]*"),
    "uri-template": Format(_TEMPLATE, "[^ ]*"),
    "uuid": Format(f"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}", "[0-9a-fA-F-]{32,}"),
    "json-pointer": Format(_POINTER, "(/.*)?"),
    "relative-json-pointer": Format(f"(0|[1-9][0-9]{{0,8}})(#|{_POINTER})", "[0-9].*"),
    "regex": Format(rf"{_BRANCH}(\|{_BRANCH})*", r"([^*].*)?"),
}


@cache
def format_test(name: str) -> Callable[[str], bool]:
    return jsonschema_rs.Draft202012Validator({"format": name}, validate_formats=True).is_valid
