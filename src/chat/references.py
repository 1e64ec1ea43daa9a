"""Shows the types behind a schema's `$ref`s to vLLM's tool parsers, which do not follow them."""

from typing import Any

from triton_stencil.constraints.schema.references import References

# Recursion makes the expansion endless, and a parser looks at only the first levels.
MAX_NODES = 2000
MAX_DEPTH = 8


def without_references(schema: dict[str, Any]) -> Any:
    """A copy with the references of its first levels replaced by what they point to."""
    references, budget = References(schema), iter(range(MAX_NODES))

    def expand(node: Any, depth: int) -> Any:
        if not isinstance(node, dict) or depth > MAX_DEPTH or next(budget, None) is None:
            return node
        if isinstance(node.get("$ref"), str):
            siblings = {key: value for key, value in node.items() if key != "$ref"}
            target = expand(references.follow(node), depth + 1)
            return (target if isinstance(target, dict) else {}) | expand(siblings, depth)
        node = dict(node)
        if isinstance(properties := node.get("properties"), dict):
            node["properties"] = {key: expand(one, depth + 1) for key, one in properties.items()}
        if "items" in node:
            node["items"] = expand(node["items"], depth + 1)
        for key in ("anyOf", "oneOf", "allOf"):
            if isinstance(node.get(key), list):
                node[key] = [expand(one, depth + 1) for one in node[key]]
        return node

    return expand(schema, 0)
