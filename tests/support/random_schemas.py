"""Small random schemas that use every keyword, and values that may fit them."""

import json
from fractions import Fraction

KEYS = ["a", "b", "ab", 'c"']
SCALARS = [None, True, False, 0, 1, 2, 3, -1, 6, 0.5, -2.25, "", "a", "b", "ab", "ba", "\né"]
PATTERNS = ["^a", "b$", "^[ab]{1,2}$", "a", "^(?!a)", "^.$"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def exactly(text):
    def number(digits):
        return int(value) if (value := Fraction(digits)).denominator == 1 else value

    return json.loads(text, parse_float=number)


def random_value(random, depth=2):
    kind = random.random()
    if depth == 0 or kind < 0.5:
        return random.choice(SCALARS)
    if kind < 0.72:
        return [random_value(random, depth - 1) for _ in range(random.randrange(4))]
    return {
        key: random_value(random, depth - 1) for key in random.sample(KEYS, random.randrange(4))
    }


def random_schema(random, depth, inside=False):
    if random.random() < 0.06:
        return random.random() < 0.7
    if inside and random.random() < 0.06:
        return {"$ref": "#"}

    def same():
        return random_schema(random, depth - 1, inside)

    def part():
        return random_schema(random, depth - 1, inside=True)

    def some(make):
        return [make() for _ in range(random.randint(1, 3))]

    def keys():
        return random.sample(KEYS, random.randint(1, 2))

    def small():
        return random.randrange(4)

    def bound():
        return random.choice([-2.25, -1, 0, 0.5, 1, 3, 10])

    families = [
        {
            "enum": lambda: some(lambda: random_value(random)),
            "const": lambda: random_value(random),
            "type": lambda: random.sample(TYPES, 2),
        },
        {
            **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], bound),
            "multipleOf": lambda: random.choice([2, 3, 0.5, 0.25]),
            "type": lambda: random.choice(["integer", "number"]),
        },
        {
            **dict.fromkeys(["minLength", "maxLength"], small),
            "pattern": lambda: random.choice(PATTERNS),
            "type": lambda: "string",
        },
    ]
    arrays = {
        **dict.fromkeys(["minItems", "maxItems", "minContains", "maxContains"], small),
        **dict.fromkeys(["items", "contains", "unevaluatedItems"], part),
        "prefixItems": lambda: some(part),
        "uniqueItems": lambda: True,
        "type": lambda: "array",
    }
    objects = {
        **dict.fromkeys(["minProperties", "maxProperties"], small),
        **dict.fromkeys(["additionalProperties", "unevaluatedProperties"], part),
        "propertyNames": lambda: random_schema(random, 0),
        "properties": lambda: {key: part() for key in keys()},
        "patternProperties": lambda: {random.choice(PATTERNS): part()},
        "required": keys,
        "dependentRequired": lambda: {key: keys() for key in keys()},
        "dependentSchemas": lambda: {key: same() for key in keys()},
        "type": lambda: "object",
    }
    logic = {
        **dict.fromkeys(["allOf", "anyOf", "oneOf"], lambda: some(same)),
        **dict.fromkeys(["not", "if", "then", "else"], same),
    }
    family = random.choice(families + [arrays, objects, objects] * 2 if depth else families)
    schema = {word: family[word]() for word in random.sample(list(family), random.randint(1, 3))}
    if depth and random.random() < 0.6:
        schema |= {word: logic[word]() for word in random.sample(list(logic), random.randint(1, 3))}
    return schema
