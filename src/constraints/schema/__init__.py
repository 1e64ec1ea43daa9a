"""JSON Schema: a grammar that writes only valid instances, and an independent check.

`document` parses a schema, `reader` turns each subschema into a union of `shapes`, `normalize`
removes the negations from object shapes, and `writer` turns shapes into Lark rules. `plan` runs
these steps. `checker` validates an answer with jsonschema-rs, and uses no grammar.
"""

from triton_stencil.constraints.schema.checker import schema_checker
from triton_stencil.constraints.schema.plan import plan_schema

__all__ = ["plan_schema", "schema_checker"]
