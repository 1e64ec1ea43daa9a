"""Reads a document into `SchemaNode`s, through its references and combining keywords."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jsonschema_rs

from triton_stencil.constraints.schema.checker import nullable_validator, require_well_formed
from triton_stencil.constraints.schema.document import Document, LexicalScope, Target
from triton_stencil.constraints.schema.intersection import (
    declaring,
    intersect,
    union,
)
from triton_stencil.constraints.schema.keywords import (
    TYPE_KEYWORDS,
    Child,
    Schema,
    apply_unevaluated,
    constant_shapes,
    typed_shapes,
    with_unknown_evaluated,
)
from triton_stencil.constraints.schema.negation import negation, subtract
from triton_stencil.constraints.schema.nullable import is_nullable, may_say_nullable
from triton_stencil.constraints.schema.patterns import require_valid
from triton_stencil.constraints.schema.shapes import (
    ANYTHING,
    EVERY_SHAPE,
    NOTHING,
    NULL,
    Circular,
    Number,
    Object,
    SchemaNode,
    SchemaPath,
    Shapes,
    String,
    pointer,
)

# Ways to fit several branches of one `anyOf` at once. Five overlapping branches have 26.
MAX_OVERLAPS = 32
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_UNEVALUATED = frozenset({"unevaluatedProperties", "unevaluatedItems"})
_COMBINING = frozenset(
    {*_REFERENCES, "allOf", "anyOf", "oneOf", "not", "if", "dependencies", "dependentSchemas"}
    | {"enum", "const"}
)
_ASSERTING = TYPE_KEYWORDS | _COMBINING | _UNEVALUATED
_FIRST_DRAFT = {
    **dict.fromkeys(("const", "contains", "propertyNames"), 6),
    **dict.fromkeys(("if", "then", "else"), 7),
    **dict.fromkeys(("dependentRequired", "dependentSchemas", "minContains", "maxContains"), 2019),
    **dict.fromkeys((*_UNEVALUATED, "$recursiveRef"), 2019),
    **dict.fromkeys(("prefixItems", "$dynamicRef"), 2020),
}
# Applied in a draft that lacks them, these could let in what that draft keeps out.
_NOT_ONLY_NARROWING = {"minContains", "prefixItems", "$recursiveRef", "$dynamicRef", *_UNEVALUATED}


class ReadContext(NamedTuple):
    """How a subschema was reached. The same subschema can mean different things in each."""

    negated: bool = False  # Under an odd number of negations.
    # The dynamic scope: the URIs entered so far that have dynamic anchors, outermost first.
    resources: tuple[str, ...] = ()


class SchemaReader:
    """Makes the node of each subschema, once for each `ReadContext`.

    Old drafts ignore newer keywords and whatever stands beside a `$ref`, but authors mean them. So
    they are applied, except under a negation. The output is then valid on either reading.
    """

    def __init__(self, document: Document, source: str) -> None:
        self._document = document
        self._nodes: dict[tuple[int, ReadContext], SchemaNode] = {}
        self._types: dict[str, SchemaNode] = {}
        self._has_dynamic_anchors = "$dynamicAnchor" in source or "$recursiveAnchor" in source
        self._has_unevaluated = "unevaluated" in source
        self._has_nullable = may_say_nullable(source)
        if self._has_nullable:
            nullable_validator(document)  # What cannot be checked is refused before it is written.
        self.ignored: dict[str, None] = {}

    def root(self) -> SchemaNode:
        """At the root `properties: {}` means no keys, which is how tools say they take none."""
        node = self._node(self._document.root, ReadContext())
        shapes = tuple(
            shape._replace(declares_keys=shape.has_properties)
            if isinstance(shape, Object)
            else shape
            for shape in node.shapes()
        )
        return node if shapes == node.shapes() else SchemaNode.of(*shapes)

    def _node(self, target: Target, context: ReadContext) -> SchemaNode:
        schema, place, scope = target
        if isinstance(schema, bool):
            return ANYTHING if schema else NOTHING
        if self._has_dynamic_anchors and self._document.dynamic_anchors(scope.base):
            resources = tuple(dict.fromkeys([*context.resources, scope.base]))
            context = context._replace(resources=resources)
        name = (id(schema), context)
        if name not in self._nodes:
            asserting = _ASSERTING.intersection(schema)
            if not asserting:
                return ANYTHING
            self._nodes[name] = SchemaNode(lambda: self._shapes(target, context), place)
            if self._has_nullable and is_nullable(self._document, target):
                others = self._nodes[name]
                self._nodes[name] = SchemaNode(lambda: union([*others.shapes(), NULL]), place)
            elif asserting == {"type"}:
                self._nodes[name] = self._types.setdefault(str(schema["type"]), self._nodes[name])
            elif asserting == {"$ref"}:  # Sharing the target's node shares its grammar.
                self._nodes[name] = self._referent(schema, "$ref", place, scope, context)
        return self._nodes[name]

    def _referent(
        self,
        schema: Schema,
        keyword: str,
        place: SchemaPath,
        scope: LexicalScope,
        context: ReadContext,
    ) -> SchemaNode:
        target = self._document.follow(schema[keyword], (place, keyword), scope)
        if (id(target.schema), context) not in self._nodes and not _is_definition(target):
            require_well_formed(target, _ASSERTING)
        anchor = schema[keyword].partition("#")[2]
        anchors = self._document.dynamic_anchors
        if keyword != "$ref" and anchor in anchors(target.scope.base):
            outer = (anchors(base)[anchor] for base in context.resources if anchor in anchors(base))
            target = next(outer, target)
        return self._node(target, context)

    def _shapes(self, target: Target, context: ReadContext) -> Shapes:
        schema, place, scope = target
        if scope.draft < 2020 and not _FIRST_DRAFT.keys().isdisjoint(schema):
            schema = {key: schema[key] for key in schema if self._applies(key, target, context)}

        def child(
            keyword: str, step: str | int | None = None, context: ReadContext = context
        ) -> SchemaNode:
            inner = schema[keyword]
            at: SchemaPath = (place, keyword)
            if step is not None:
                inner, at = inner[step], (at, step)
            return self._node(Target(inner, at, scope.enter(inner)), context)

        def negated(keyword: str, step: str | int | None = None) -> SchemaNode:
            flipped = context._replace(negated=scope.draft < 2020 and not context.negated)
            return child(keyword, step, flipped)

        for pattern in schema.get("patternProperties", ()):
            require_valid(pattern, ((place, "patternProperties"), pattern))
        alone = None
        if scope.draft <= 7 and "$ref" in schema:
            alone = self._referent(schema, "$ref", place, scope, context).shapes()
            if context.negated:
                return alone
        shapes = typed_shapes(schema, child, negated)
        if not _COMBINING.isdisjoint(schema):
            # Keys are written in the order in which the schema brings them up.
            leading = EVERY_SHAPE
            own_keys_first = False
            for keyword in schema:
                own_keys_first |= keyword == "properties"
                if keyword in _REFERENCES:
                    parts = [self._referent(schema, keyword, place, scope, context).shapes()]
                elif keyword in _COMBINING:
                    parts = list(self._combined(schema, keyword, place, child, negated))
                else:
                    continue
                for part in parts:
                    if own_keys_first or keyword not in ("$ref", "allOf"):
                        shapes = intersect(shapes, part, (place, keyword))
                    else:
                        leading = intersect(leading, part, (place, keyword))
            shapes = intersect(leading, shapes, place)
        if not _UNEVALUATED.isdisjoint(schema):
            shapes = tuple([apply_unevaluated(shape, schema, child, place) for shape in shapes])
        return shapes or alone or ()

    def _applies(self, keyword: str, target: Target, context: ReadContext) -> bool:
        schema, place, (draft, _) = target
        if _FIRST_DRAFT.get(keyword, 0) <= draft:
            return True
        if context.negated:
            self.ignored[f"draft {draft} ignores {pointer((place, keyword))}"] = None
            return False
        # The draft's own meta-schema has not looked at this value.
        sound = keyword not in _NOT_ONLY_NARROWING
        return sound and jsonschema_rs.meta.is_valid({keyword: schema[keyword]})

    def _combined(
        self, schema: Schema, keyword: str, place: SchemaPath, child: Child, negated: Child
    ) -> Iterator[Shapes]:
        """Sets of values that the instance must be in, all of them."""
        value, at = schema[keyword], (place, keyword)
        if keyword in ("enum", "const"):
            yield constant_shapes(value if keyword == "enum" else [value])
        elif keyword == "allOf":
            yield from (child(keyword, n).shapes() for n in range(len(value)))
        elif keyword == "anyOf":
            yield self._any_of([child(keyword, n).shapes() for n in range(len(value))], at)
        elif keyword == "oneOf":
            branches = [child(keyword, n) for n in range(len(value))]
            yield _one_of(branches, [negated(keyword, n) for n in range(len(value))], at)
        elif keyword == "not":
            yield negation(negated(keyword)).shapes()
        elif keyword == "if":
            if "then" in schema or "else" in schema or self._has_unevaluated:
                then, otherwise = (child(k) if k in schema else ANYTHING for k in ("then", "else"))
                with_then = intersect(child("if").shapes(), then.shapes(), at)
                with_else = intersect(declaring(child("if").shapes()), otherwise.shapes(), at)
                yield union([*with_then, *subtract(with_else, [negated("if")], at)])
        else:
            for key in value:
                if not isinstance(value[key], list):
                    # Without the key the subschema may hold too, but then it evaluates nothing.
                    present = Object({key: ANYTHING}, {key: None} if self._has_unevaluated else {})
                    common = intersect((present,), child(keyword, key).shapes(), at)
                    yield (Object({key: NOTHING}), *common, *EVERY_SHAPE[1:])

    def _any_of(self, branches: Sequence[Shapes], place: SchemaPath) -> Shapes:
        alone = union(shape for branch in branches for shape in branch)
        if not self._has_unevaluated or _are_told_apart(branches):
            return alone
        # A value that fits several branches has been evaluated by all of them.
        found: Shapes = ()
        for branch in branches:
            found = union([*found, *branch, *intersect(found, branch, place)])
            if len(found) > len(alone) + MAX_OVERLAPS:
                return tuple(map(with_unknown_evaluated, alone))
        return found


def _is_definition(target: Target) -> bool:
    """Whether it stands where the document's own meta-schema has already looked."""
    homes = ("definitions", "$defs") if target.scope.draft > 7 else ("definitions",)
    return not target.place or target.place[0] in [((), home) for home in homes]


def _one_of(
    branches: Sequence[SchemaNode], rivals: Sequence[SchemaNode], place: SchemaPath
) -> Shapes:
    """Each branch less all the others. `rivals` are the branches as read under a negation."""
    if _are_told_apart([rival.shapes() for rival in rivals]) and (
        branches == rivals or _are_told_apart([branch.shapes() for branch in branches])
    ):
        return union([shape for branch in branches for shape in branch.shapes()])
    return union(
        shape
        for n, branch in enumerate(branches)
        for shape in subtract(branch.shapes(), [*rivals[:n], *rivals[n + 1 :]], place)
    )


def _are_told_apart(branches: Sequence[Shapes]) -> bool:
    """Whether constants, or one key's constants, make long lists of branches disjoint."""
    if _have_distinct_constants(branches):
        return True
    objects = [[shape for shape in branch if isinstance(shape, Object)] for branch in branches]
    if list(map(len, objects)) != list(map(len, branches)) or not objects[0]:
        return False
    for key in objects[0][0].required:
        if all(key in shape.required for branch in objects for shape in branch):
            try:
                tags = [
                    union(t for one in branch for t in one.properties.get(key, ANYTHING).shapes())
                    for branch in objects
                ]
            except Circular:
                continue
            if _have_distinct_constants(tags):
                return True
    return False


def _have_distinct_constants(branches: Sequence[Shapes]) -> bool:
    uses: Counter[Any] = Counter()
    for branch in branches:
        for shape in branch:
            if not isinstance(shape, String | Number) or shape.values is None:
                return False
            uses.update(shape.values)
    return max(uses.values(), default=1) == 1
