"""Each format's regex against jsonschema-rs's check, in both directions."""

import datetime
import ipaddress
import json
import string
import uuid
from random import Random

import pytest

from support.texts import Texts
from triton_stencil.constraints.schema.formats import FORMATS, format_test

STREAMED = [name for name in FORMATS if name not in ("idn-email", "idn-hostname", "regex")]
ALPHANUMERIC = string.ascii_letters + string.digits
FOREIGN = ["bücher", "пример", "例え", "münchen-ost", "ελλάδα", "한국"]
ZONES = [-720, -570, -480, -210, 0, 60, 330, 345, 765, 840]


def word(random, letters=ALPHANUMERIC, most=8):
    return "".join(random.choices(letters, k=random.randint(1, most)))


def some(random, make, separator, most=4):
    return separator.join(make() for _ in range(random.randint(1, most)))


def maybe(random, text):
    return random.choice(["", text])


def date(random):
    day = datetime.date.fromordinal(random.randint(1, 3_652_059)).isoformat()
    return random.choice([day, day, f"{random.randrange(0, 10_000, 400):04}-02-29"])


def time(random):
    zone = datetime.timezone(datetime.timedelta(minutes=random.choice(ZONES)))
    last_minute = datetime.datetime(2016, 12, 31, 23, 59, tzinfo=datetime.UTC).astimezone(zone)
    other = last_minute + datetime.timedelta(seconds=random.randrange(86_400))
    clock = random.choice([f"{last_minute:%H:%M}:60", f"{other:%H:%M:%S}"])
    offset = other.isoformat()[-6:].replace("+00:00", random.choice(["Z", "z", "-00:00"]))
    return clock + maybe(random, "." + word(random, string.digits, 30)) + offset


def duration(random):
    def run(units):
        start = random.randrange(len(units))
        chosen = units[start : random.randint(start + 1, len(units))]
        return "".join(word(random, string.digits, 12) + unit for unit in chosen)

    return "P" + random.choice(
        [run("YMD") + maybe(random, "T" + run("HMS")), "T" + run("HMS"), run("W")]
    )


def ipv4(random):
    return ".".join(str(random.choice([0, 255, random.randrange(256)])) for _ in range(4))


def ipv6(random):
    whole = ipaddress.IPv6Address(random.getrandbits(128)).exploded.split(":")
    groups = [random.choice([group, group.upper(), group[1:], "0"]) for group in whole]
    if random.random() < 0.3:
        groups[6:] = [ipv4(random)]
    start, end = sorted(random.sample(range(len(groups) + 1), 2))
    return random.choice(
        [":".join(groups), f"{':'.join(groups[:start])}::{':'.join(groups[end:])}"]
    )


def hostname(random, foreign=()):
    def label():
        encoded = random.choice(FOREIGN).encode("idna").decode()
        hyphenated = some(random, lambda: word(random), "-")
        return random.choice([hyphenated, hyphenated, encoded, "my1--app", *foreign])

    return maybe(random, word(random, most=63) + ".") + some(random, label, ".", 5)


def email(random, foreign=()):
    letters = ALPHANUMERIC + "!#$%&'*+-/=?^_`{|}~"
    dotted = some(random, lambda: word(random, letters, 12), ".", 5)
    quoted = '"' + word(random, ["a", " ", "@", ".", "(", '\\"', "\\\\"], 20) + '"'
    domains = [hostname(random, foreign)] * 3 + [f"[{ipv4(random)}]", f"[IPv6:{ipv6(random)}]"]
    local = random.choice([dotted, dotted, word(random, most=64), quoted, *foreign[:2]])
    return f"{local}@{random.choice(domains)}"


def uri(random, foreign=(), relative=False):
    letters = [*"abXY09-._~!$&'()*+,;=", "%2F", "%c3", *foreign]
    host = random.choice([hostname(random), ipv4(random), f"[{ipv6(random)}]", "", *foreign])
    user, port = maybe(random, f"{word(random, letters)}:pw@"), maybe(random, ":8080")
    path = some(random, lambda: word(random, [*letters, ":", "@"]), "/")
    start = random.choice(
        [f"//{user}{host}{port}{maybe(random, '/' + path)}", "/" + path, "./" + path, ""]
    )
    scheme = random.choice(["https:", "git+ssh:", "urn:", "X" * 40 + ":", *[""] * 4 * relative])
    query, fragment = (maybe(random, mark + word(random, [*letters, *":@/?"], 20)) for mark in "?#")
    return scheme + start + query + fragment


def template(random):
    def variable():
        name = some(random, lambda: word(random, ["a", "Z", "_", "1", "%20"]), ".", 2)
        return name + random.choice(["", "*", f":{random.randint(1, 9999)}"])

    def part():
        expression = (
            "{" + maybe(random, random.choice("+#./;?&")) + some(random, variable, ",") + "}"
        )
        return random.choice([expression, uri(random, FOREIGN, relative=True)])

    return some(random, part, "")


def json_pointer(random):
    letters = ["a", "0", " ", "~0", "~1", '"', "\\", "\n", "é", "😀", "/"]
    return maybe(random, "/" + word(random, letters, 20))


def regex(random):
    pieces = [r"\d{2,4}", "[^a-z\\]]+?", "(a|(b(c)))*", "(?:é|\\.)", r"\b", "(?=.*[A-Z])", r"\p{L}"]
    return maybe(random, "^") + word(random, pieces)


VALUES = {
    "date": date,
    "time": time,
    "date-time": lambda random: date(random) + random.choice("Tt") + time(random),
    "duration": duration,
    "email": email,
    "idn-email": lambda random: email(random, FOREIGN),
    "hostname": hostname,
    "idn-hostname": lambda random: hostname(random, FOREIGN),
    "ipv4": ipv4,
    "ipv6": ipv6,
    "uri": uri,
    "uri-reference": lambda random: uri(random, relative=True),
    "iri": lambda random: uri(random, [*FOREIGN, "😀"]),
    "iri-reference": lambda random: uri(random, [*FOREIGN, "😀"], relative=True),
    "uri-template": template,
    "uuid": lambda random: random.choice([str.upper, str.lower])(
        str(uuid.UUID(int=random.getrandbits(128)))
    ),
    "json-pointer": json_pointer,
    "relative-json-pointer": lambda random: (
        str(random.getrandbits(random.choice([2, 70]))) + random.choice(["#", json_pointer(random)])
    ),
    "regex": regex,
}


def strings_of(schema):
    return Texts({"type": "string"} | schema)


@pytest.mark.parametrize("name", FORMATS)
def test_values_in_real_use_can_be_written(name):
    random, texts = Random(name), strings_of({"format": name})
    values = list(filter(format_test(name), [VALUES[name](random) for _ in range(150)]))
    assert len(values) > 120
    assert [value for value in values if not texts.allows_value(value)] == []


@pytest.mark.parametrize("name", STREAMED)
def test_a_near_miss_is_written_only_if_it_is_valid(name):
    random = Random(name)
    texts, others = strings_of({"format": name}), strings_of({"not": {"format": name}})
    invalid = 0
    for _ in range(200):
        value = VALUES[name](random)
        at = random.randint(0, len(value))
        typo = maybe(random, random.choice([*'0369aZ:./-@%~{[" ', value[at - 1 : at]]))
        value = value[:at] + typo + value[at + random.randrange(2) :]
        if "xn--" not in value and not format_test(name)(value):
            invalid += 1
            assert not texts.allows_value(value)
            assert others.allows_value(value)
    assert invalid > 3


@pytest.mark.parametrize("name", STREAMED)
def test_whatever_is_streamed_passes_the_check(name):
    for schema, passes in ({"format": name}, True), ({"not": {"format": name}}, False):
        texts = strings_of(schema)
        assert not texts.plan.withhold
        written = {texts.walk(Random(seed), 600, seed % 2 / 2) for seed in range(30)} - {None}
        assert len(written) > 3
        assert [text for text in written if format_test(name)(json.loads(text)) != passes] == []


@pytest.mark.parametrize("name", sorted(FORMATS.keys() - STREAMED))
def test_a_format_that_no_regex_holds_waits_for_the_check(name):
    assert strings_of({"format": name}).plan.withhold
    others = strings_of({"not": {"format": name}})
    assert others.plan.withhold
    assert others.allows_value("(☃@☃")


@pytest.mark.parametrize(
    ("name", "longest", "too_long"),
    [
        ("email", "a.b" * 21 + "c@d", "a.b" * 21 + "cc@d"),
        ("email", f'"{"a" * 62}"@d', f'"{"a" * 63}"@d'),
        ("hostname", "a-b" * 21, "a-b" * 21 + "c"),
        ("hostname", "a." * 126 + "b", "a." * 126 + "bb"),
    ],
)
def test_a_limit_is_the_standards_own(name, longest, too_long):
    for accepts in format_test(name), strings_of({"format": name}).allows_value:
        assert (accepts(longest), accepts(too_long)) == (True, False)


@pytest.mark.parametrize("name", ["email", "hostname", "uri", "date-time"])
@pytest.mark.parametrize(("least", "most"), [(0, 40), (6, 255), (20, 30)])
def test_a_common_format_still_streams_beside_a_length(name, least, most):
    assert not strings_of({"format": name, "minLength": least, "maxLength": most}).plan.withhold
