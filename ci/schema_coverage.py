"""Measure JSON Schema support on corpora: gzipped JSON lines of {name, schema, tests}.

Each test is {valid, data}. Exits with 1 if an invalid instance would be returned.
"""

import argparse
import gzip
import json
import random
import statistics
import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

from llguidance import LLMatcher

from triton_stencil.constraints.schema import plan_schema, schema_checker
from triton_stencil.constraints.schema.checker import build_validator
from triton_stencil.constraints.schema.document import Target, parse_schema
from triton_stencil.errors import InvalidRequest, Violation
from triton_stencil.matching.parsers import compile_plan
from triton_stencil.matching.plan import JsonStyle
from triton_stencil.matching.vocabulary import Vocabulary

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.texts import DeadEnd, Texts

IN_PLACE = ("allOf", "anyOf", "oneOf", "if", "then", "else")


def applicable(document, targets):
    """Every subschema that may speak of the same value, whichever branches it takes."""
    found = {}
    pending = list(reversed(targets))
    while pending:
        target = schema, place, scope = pending.pop()
        if not isinstance(schema, dict) or id(schema) in found:
            continue
        found[id(schema)] = target
        inner = [schema[keyword] for keyword in IN_PLACE if keyword in schema]
        inner = [one for part in inner for one in (part if isinstance(part, list) else [part])]
        for keyword in ("dependencies", "dependentSchemas"):
            inner += schema.get(keyword, {}).values()
        pending += reversed(within(target, inner))
        for keyword in schema.keys() & {"$ref", "$dynamicRef"}:
            pending.append(document.follow(schema[keyword], place, scope))
    return list(found.values())


def within(target, schemas):
    return [Target(schema, target.place, target.scope.enter(schema)) for schema in schemas]


def without_undeclared_keys(document, targets, value):
    """Drop a key only if no subschema, in any branch, declares it or invites other keys."""
    targets = applicable(document, targets)

    def children(pick):
        return [child for target in targets for child in within(target, pick(target.schema))]

    def item_schemas(schema, position):
        prefix = schema.get("prefixItems", schema.get("items"))
        if isinstance(prefix, list) and position < len(prefix):
            return [prefix[position]]
        return [schema.get("items"), schema.get("additionalItems")]

    def value_schemas(schema, key):
        if key in schema.get("properties", {}):
            return [schema["properties"][key]]
        return [schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()]

    if isinstance(value, list):
        return [
            without_undeclared_keys(document, children(lambda s, n=n: item_schemas(s, n)), item)
            for n, item in enumerate(value)
        ]
    if not isinstance(value, dict):
        return int(value) if isinstance(value, float) and value.is_integer() else value  # 1.0 is 1.
    schemas = [target.schema for target in targets]
    keys = [key for word in ("properties", "required") for s in schemas for key in s.get(word, ())]
    if not any("properties" in schema for schema in schemas) or any(
        schema.get(keyword, False) is not False
        for schema in schemas
        for keyword in ("additionalProperties", "patternProperties", "unevaluatedProperties")
    ):
        keys += value
    return {
        key: without_undeclared_keys(
            document, children(lambda s, key=key: value_schemas(s, key)), value[key]
        )
        for key in dict.fromkeys(keys)
        if key in value
    }


def same_value(a, b):
    return json.dumps(a, sort_keys=True) == json.dumps(b, sort_keys=True)


def passes(check, text):
    try:
        check(text)
    except Violation:
        return False
    return True


def measure(case, walks, tally, report):
    has_valid = any(test["valid"] for test in case["tests"])
    tally["schemas"] += has_valid
    tally["invalid"] += sum(not test["valid"] for test in case["tests"])
    try:
        texts = Texts(json.dumps(case["schema"]))
    except InvalidRequest as error:
        if has_valid:
            report("refused", error)
        return
    tally["served"] += has_valid
    tally["compiled"] += 1
    tally["withheld"] += texts.plan.withhold
    check = schema_checker(texts.source)
    _, document = build_validator(parse_schema(texts.source))
    for test in case["tests"]:
        value = test["data"]
        declared = without_undeclared_keys(document, [document.root], value)  # In declared order.
        if test["valid"]:
            tally["valid"] += 1
            if texts.allows_value(declared) or texts.allows_value(value):
                tally["producible"] += 1
            else:
                report("lost", json.dumps(declared))
            continue
        text = texts.written(value) or (same_value(declared, value) and texts.written(declared))
        # Draft 4 takes 1.0 for no integer, but the client would get 1.
        if text and same_value(json.loads(text), value):
            returned = passes(check, text) or not texts.plan.withhold
            tally["returned"] += returned
            report("returned" if returned else "stopped by the final check", json.dumps(value))
    for seed in range(walks):
        try:
            text = texts.walk(random.Random(f"{case['name']}/{seed}"))
            if text is not None:
                tally["finished"] += 1
                check(text)
        except Violation as error:
            tally["failed"] += 1
            report("failed", error)
        except DeadEnd as error:
            tally["dead ends"] += 1
            report("dead end", f"{error.args[1]} {error.args[0][-200:]}")


def print_coverage(cases, walks, verbose):
    tally = Counter()
    for case in cases:

        def report(what, detail, name=case["name"]):
            if verbose:
                print(f"  {what}: {name}: {str(detail)[:300]}", flush=True)

        measure(case, walks, tally, report)
    for label, part, whole in [
        ("Schemas served, of those with a valid instance", "served", "schemas"),
        ("Invalid instances that would be returned", "returned", "invalid"),
        ("Valid instances of served schemas that can be produced", "producible", "valid"),
        ("Finished generations that fail the final check", "failed", "finished"),
        ("Plans that hold back streaming", "withheld", "compiled"),
    ]:
        share = tally[part] / max(tally[whole], 1)
        print(f"{label}: {tally[part]} of {tally[whole]} ({share:.2%})")
    print(f"Generations that met a dead end: {tally['dead ends']}")
    return tally["returned"]


def print_compile_times(cases, model, with_xgrammar):
    from llguidance.hf import from_tokenizer
    from transformers import AutoTokenizer

    vocabulary = Vocabulary(from_tokenizer(AutoTokenizer.from_pretrained(model)))

    def stencil(source):
        plan = plan_schema(source, JsonStyle())
        compile_plan(plan, vocabulary)

    def llguidance(source):
        grammar = LLMatcher.grammar_from_json_schema(source)
        if LLMatcher(vocabulary.llguidance, grammar, log_level=0).is_error():
            raise ValueError(source)

    def xgrammar(source):
        compiler.compile_json_schema(source)

    compilers = [stencil, llguidance]
    if with_xgrammar:
        from xgrammar import GrammarCompiler

        compiler = GrammarCompiler(vocabulary.xgrammar, max_threads=1, cache_enabled=False)
        compilers.append(xgrammar)
    times = defaultdict(dict)
    for compile_schema in compilers:
        for case in cases:
            source, start = json.dumps(case["schema"]), time.perf_counter()
            with suppress(InvalidRequest, ValueError, RuntimeError):
                compile_schema(source)
                times[compile_schema.__name__][case["name"]] = (time.perf_counter() - start) * 1000
    shared = times["stencil"].keys() & times["llguidance"].keys()
    times["stencil, on llguidance's schemas"] = {name: times["stencil"][name] for name in shared}
    for name, spent in times.items():
        cuts = statistics.quantiles(spent.values(), n=100, method="inclusive")
        print(
            f"Compile time, {name}: p50 {cuts[49]:.2f} ms, p99 {cuts[98]:.1f} ms, "
            f"most {max(spent.values()):.0f} ms, over {len(spent)} schemas"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="+", type=Path)
    parser.add_argument("--sample", type=int, help="measure this many schemas of each corpus")
    parser.add_argument("--walks", type=int, default=3, help="random generations for each schema")
    parser.add_argument("--only", choices=["coverage", "times"])
    parser.add_argument("--skip-xgrammar", action="store_true", help="it takes most of the time")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--verbose", action="store_true", help="list what falls short")
    options = parser.parse_args()
    returned = 0
    for path in options.corpora:
        with gzip.open(path) as lines:
            cases = [json.loads(line) for line in lines]
        if options.sample:
            cases = random.Random(0).sample(cases, min(options.sample, len(cases)))
        print(f"{path.name}: {len(cases)} schemas")
        if options.only != "coverage":  # First, while no pattern is cached.
            print_compile_times(cases, options.tokenizer, not options.skip_xgrammar)
        if options.only != "times":
            returned += print_coverage(cases, options.walks, options.verbose)
    return int(returned > 0)


if __name__ == "__main__":
    sys.exit(main())
