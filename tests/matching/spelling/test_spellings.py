"""Valid values in many spellings: the matcher takes each, and the client gets the same value."""

import json
from decimal import Decimal
from random import Random

import pytest

from support.texts import Texts, byte_vocabulary, smol_vocabulary
from triton_stencil import exact_json
from triton_stencil.constraints.schema import schema_checker
from triton_stencil.matching.masks import allowed_tokens, empty_mask

WORDS = ["name", "René", "a/b", "東京", "😀 ok", 'say "hi"', "C:\\tmp", "line\nbreak", "<&>", "x"]
FORMATS = {"date": "2024-02-29", "uri": "https://example.org/a?b=c", "email": "o'neil+x@a-b.ie"}
USUAL_LAYOUTS = [
    *({}, {"separators": (",", ":")}, {"indent": 2}, {"indent": 4}, {"indent": "\t"}),
    *({"indent": 0}, {"indent": 2, "separators": (",", ":")}),
]


def random_number(random):
    digits = random.choice([1, 1, 2, 3, 9, 17])
    value = Decimal(random.randrange(10**digits)).scaleb(random.randint(-12, 9))
    value = random.choice([value, -value + 0, Decimal(2**256 - 1), Decimal(random.randrange(9))])
    is_integer = value == int(value) and random.random() < 0.7
    schema = {"type": "integer" if is_integer else "number"}
    for keyword, sign in (("minimum", -1), ("maximum", 1)):
        if random.random() < 0.6 and len(str(value)) < 40:
            slack = random.choice([0, 1, Decimal("0.25"), 1000])
            strict = slack and random.random() < 0.3
            schema[f"exclusive{keyword.title()}" if strict else keyword] = value + sign * slack
    if random.random() < 0.15:
        schema = {"enum": [value, 7, Decimal("0.5")]}
    return schema, int(value) if is_integer else value


def random_string(random):
    text, name = random.choice(WORDS), random.choice(list(FORMATS))
    return random.choice(
        [
            ({"type": "string"}, text),
            ({"type": "string", "minLength": len(text), "maxLength": len(text)}, text),
            ({"enum": WORDS}, text),
            ({"type": "string", "pattern": r"^[^0-9]+$", "maxLength": 12}, text),
            ({"type": "string", "format": name}, FORMATS[name]),
        ]
    )


def random_object(random, depth):
    parts = {
        key: random_case(random, depth - 1) for key in random.sample(WORDS, random.randint(1, 5))
    }
    required = [key for key in parts if random.random() < 0.5]
    keys = list(required)
    schema = {
        "type": "object",
        "properties": {k: p[0] for k, p in parts.items()},
        "required": required,
    }
    if random.random() < 0.3:
        schema["additionalProperties"], parts["undeclared"] = True, random_case(random, 0)
    for key in parts:
        if key not in required and random.random() < 0.7:
            keys.insert(random.randint(0, len(keys)), key)
    return schema, {key: parts[key][1] for key in keys}


def random_case(random, depth):
    """A schema, and a value that fits it."""
    kind = random.choice("ooaonswns" if depth else "nsw")
    if kind == "o":
        return random_object(random, depth)
    if kind == "a":
        items = [random_case(random, depth - 1) for _ in range(random.randrange(4))]
        schema = {"type": "array", "items": {"anyOf": [one for one, _ in items] or [{}]}}
        return schema, [value for _, value in items]
    if kind == "w":
        return {"type": ["boolean", "null"]}, random.choice([True, False, None])
    return random_number(random) if kind == "n" else random_string(random)


def spelled_number(random, value):
    value = Decimal(value)
    plain = format(value, "f")
    padded = plain + random.choice(["0", "00"] if "." in plain else [".0", ".00"])
    if not value or len(value.as_tuple().digits) > 20:
        return random.choice([plain, padded])
    shift = random.randrange(3 if value != int(value) else min(3, value.adjusted() + 1))
    exponent = value.adjusted() - shift
    mark = random.choice("eE") + random.choice(["{}", "{:+}", "{:+03}"]).format(exponent)
    return random.choice([plain, padded, format(value.scaleb(-exponent), "f") + mark])


def spelled_string(random, text):
    def character(one):
        units = one.encode("utf-16-be").hex(" ", 2).split()
        escape = "".join("\\u" + random.choice([unit, unit.upper()]) for unit in units)
        plain = json.dumps(one, ensure_ascii=False)[1:-1]
        return random.choice([plain, plain, plain.replace("/", "\\/"), escape])

    return '"' + "".join(map(character, text)) + '"'


def spelled(random, value):
    def gap():
        return random.choice(["", "", " ", "\n", "\r\n    ", "\t", " \n\n  "])

    def listed(opening, members, closing):
        return opening + (",".join(gap() + one + gap() for one in members) or gap()) + closing

    if isinstance(value, dict):
        keys = (spelled_string(random, key) + gap() + ":" + gap() for key in value)
        return listed(
            "{",
            [key + spelled(random, v) for key, v in zip(keys, value.values(), strict=True)],
            "}",
        )
    if isinstance(value, list):
        return listed("[", [spelled(random, item) for item in value], "]")
    if isinstance(value, str):
        return spelled_string(random, value)
    return (
        json.dumps(value)
        if value is None or value is bool(value)
        else spelled_number(random, value)
    )


def mask_of(matcher):
    matcher.fill_mask(row := empty_mask(matcher.vocabulary))
    return set(allowed_tokens(row).tolist())


def read(text):
    return json.loads(text, parse_float=Decimal, object_pairs_hook=list)


@pytest.mark.parametrize("vocabulary", [byte_vocabulary, smol_vocabulary])
@pytest.mark.parametrize("seed", range(8))
def test_any_spelling_is_taken_and_keeps_its_value(seed, vocabulary):
    random = Random(seed)
    for _ in range(25):
        schema, value = random_case(random, 2)
        texts = Texts(exact_json.dumps(schema), vocabulary())
        text, matcher = spelled(random, value), texts.matcher()
        tokens = texts.vocabulary.spell(text.encode())
        for token in [*tokens, texts.vocabulary.eos]:
            # Only where the value is settled may the mask insist on one spelling of it.
            assert matcher.forced_tokens() or token in mask_of(matcher), (texts.source, text)
            assert matcher.consume(token), (
                texts.source,
                text,
                texts.vocabulary.text(matcher.tokens),
            )
        shown = texts.shown(tokens)
        assert read(shown) == read(text), text
        schema_checker(texts.source)(shown)
        as_written = json.loads(shown, parse_float=lambda number: f"@{number}@")
        assert shown == json.dumps(as_written, ensure_ascii=False).replace('"@', "").replace(
            '@"', ""
        )


@pytest.mark.parametrize("layout", USUAL_LAYOUTS, ids=str)
def test_in_a_usual_layout_what_is_forced_is_what_the_model_would_write(layout):
    random, forced, total = Random(str(layout)), 0, 0
    for _ in range(40):
        schema, value = random_object(random, 2)
        value = json.loads(
            exact_json.dumps(value), parse_float=lambda number: f"@{Decimal(number).normalize():f}@"
        )
        text = json.dumps(value, ensure_ascii=False, **layout).replace('"@', "").replace('@"', "")
        texts = Texts(exact_json.dumps(schema), smol_vocabulary())
        matcher, rest = texts.matcher(), text.encode()
        while rest:
            jumped = texts.vocabulary.text(
                [t for t in matcher.consume_forced(999) if t != texts.vocabulary.eos]
            )
            assert rest.startswith(jumped), (texts.source, text, rest, jumped)
            forced, rest = forced + len(jumped), rest[len(jumped) :]
            for token in texts.vocabulary.spell(rest)[:1]:
                assert token in mask_of(matcher) and matcher.consume(token), (
                    texts.source,
                    text,
                    rest,
                )
                rest = rest[len(texts.vocabulary.tokens[token]) :]
        total += len(text.encode())
    assert forced > total / 5
