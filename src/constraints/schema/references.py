"""A document's `$ref`s, for code that walks parsed schemas and keeps no track of base URIs."""

import re
from functools import cached_property
from typing import Any, NamedTuple

from triton_stencil.constraints.schema.document import Document, Target, declared_draft

# Without a `$schema`, one draft is tried for each way of reading `$id` and `id`, newest first.
_DRAFTS = (2020, 7, 4)
# Keywords that only serve to find a subschema, with the type that their value then has.
_LOCATORS = {
    **dict.fromkeys(("$schema", "$id", "id", "$anchor", "$dynamicAnchor"), str),
    **dict.fromkeys(("$defs", "definitions"), dict),
}


class _Index(NamedTuple):
    """Both maps are keyed by the `id()` of a subschema."""

    draft: int
    subschemas: dict[int, Target]
    referents: dict[int, Target]


class References:
    """Resolves the `$ref`s of one parsed schema through `Document`.

    Subschemas are known by identity, so pass parts of `root` itself and not copies of them.
    """

    def __init__(self, root: Any) -> None:
        self.root = root

    def follow(self, schema: dict[str, Any]) -> Any:
        """The subschema that the `$ref` of `schema` points to, or None if it is broken."""
        target = self._index.referents.get(id(schema))
        return target.schema if target else None

    def can_bundle(self) -> bool:
        """False if a subschema's meaning depends on its place: by a dynamic reference or draft."""
        return all(
            scope.draft == self._index.draft
            and schema.keys().isdisjoint({"$dynamicRef", "$recursiveRef"})
            for schema, _, scope in self._index.subschemas.values()
        )

    def bundle(self, schema: dict[str, Any]) -> dict[str, Any]:
        """A copy of `schema` that is a document by itself. Ask `can_bundle` first.

        Whatever it refers to is copied into its definitions, so each `$ref` is a plain pointer.
        """
        root = self.root if isinstance(self.root, dict) else {}
        home = "definitions" if self._index.draft <= 7 or "definitions" in root else "$defs"
        names: dict[int, str] = {}
        definitions: dict[str, Any] = {}
        needed: list[Any] = []

        def pointer_to(target: Target) -> str:
            if id(target.schema) not in names:
                # The user's own name is kept where possible, because messages quote it.
                own = str(target.place[1]) if target.place else "root"
                name = re.sub(r"[^A-Za-z0-9_.-]", "_", own)
                while not name or name in definitions:
                    name += f"_{len(names)}"
                names[id(target.schema)], definitions[name] = name, None
                needed.append(target.schema)
            return f"#/{home}/{names[id(target.schema)]}"

        def copy(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(copy, value))
            if not isinstance(value, dict):
                return value
            dropped = _LOCATORS if id(value) in self._index.subschemas else {}
            copied = {k: copy(v) for k, v in value.items() if type(v) is not dropped.get(k)}
            if target := self._index.referents.get(id(value)):
                copied["$ref"] = pointer_to(target)
            return copied

        bundled: dict[str, Any] = copy(schema)
        for part in needed:  # The list grows as the copies refer to more.
            definitions[names[id(part)]] = copy(part)
        if "$schema" in root:
            bundled["$schema"] = root["$schema"]
        return bundled | {home: definitions} if definitions else bundled

    @cached_property
    def _index(self) -> _Index:
        """In the declared draft, or else in the newest one that resolves every `$ref`."""
        declared = declared_draft(self.root)
        tried = []
        for draft in (declared,) if declared else _DRAFTS:
            document = Document(self.root, draft)
            targets = {id(target.schema): target for target in document.every_subschema()}
            found = {
                key: dict(document.referents(target)).get("$ref")
                for key, target in targets.items()
                if isinstance(target.schema.get("$ref"), str)
            }
            tried.append(_Index(draft, targets, {key: one for key, one in found.items() if one}))
            if None not in found.values():
                return tried[-1]
        return tried[0]
