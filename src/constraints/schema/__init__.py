"""JSON Schema: a grammar that writes only valid instances, and an independent check."""

from triton_stencil.constraints.schema.checker import schema_checker
from triton_stencil.constraints.schema.plan import plan_schema

__all__ = ["plan_schema", "schema_checker"]
