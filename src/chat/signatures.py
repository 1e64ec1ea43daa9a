"""Every kind of tool as the model sees it: a function with a name and a schema."""

import json
import re
from dataclasses import dataclass
from typing import Any

from triton_stencil import exact_json
from triton_stencil.chat.sloppy import as_meant
from triton_stencil.constraints.tags.text_argument import KEY
from triton_stencil.constraints.types import Constraint
from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.plan import JsonStyle
from triton_stencil.request.spellings import ConstraintSpec
from triton_stencil.request.tools import Custom, InputGrammar, OfferedTool

NO_PARAMETERS = {"type": "object", "properties": {}, "additionalProperties": False}
_NAME = re.compile(r"[a-zA-Z0-9_.:-]+")


@dataclass(frozen=True)
class Signature:
    """A custom tool is a function of one string."""

    tool: OfferedTool
    # As the chat template gets it. None for a function that was sent without one.
    parameters: dict[str, Any] | None

    @classmethod
    def of(cls, tool: OfferedTool) -> "Signature":
        """Raises `InvalidRequest` for a tool that no model could call."""
        definition = tool.definition
        if not _NAME.fullmatch(tool.name):
            raise InvalidRequest(f"{tool.field}/name: use only letters, digits, _ . : and -")
        if isinstance(definition, Custom):
            text = {"type": "string", "description": "The tool's input, as plain text."}
            return cls(tool, NO_PARAMETERS | {"properties": {KEY: text}, "required": [KEY]})
        if definition.parameters is None:
            return cls(tool, None)
        schema = exact_json.loads(definition.parameters)
        schema = schema if definition.strict else as_meant(schema)
        if isinstance(schema, dict) and schema.get("type") in (["object"], ["object", "null"]):
            schema["type"] = "object"
        if not isinstance(schema, dict) or schema.get("type", "object") != "object":
            raise InvalidRequest(f'{tool.field}/parameters: must be a schema with "type": "object"')
        return cls(tool, schema)

    @property
    def is_custom(self) -> bool:
        return isinstance(self.tool.definition, Custom)

    @property
    def grammar(self) -> InputGrammar | None:
        definition = self.tool.definition
        return definition.format.grammar if isinstance(definition, Custom) else None

    @property
    def schema(self) -> dict[str, Any]:
        """What the arguments are held to."""
        return {"type": "object", **self.parameters} if self.parameters else NO_PARAMETERS

    def check(self, style: JsonStyle) -> ConstraintSpec:
        """What a call must satisfy: a grammar's input, and otherwise its arguments."""
        if grammar := self.grammar:
            field = f"{self.tool.field}/format/grammar/definition"
            return ConstraintSpec(Constraint(grammar.syntax, grammar.definition), field)
        constraint = Constraint("json", exact_json.dumps(self.schema), style)
        return ConstraintSpec(constraint, f"{self.tool.field}/parameters")

    def for_template(self) -> dict[str, Any]:
        """A chat template's `tojson` cannot write a `Decimal`, so this has floats."""
        definition, namespace = self.tool.definition, self.tool.namespace
        texts = [
            namespace.description if namespace else None,
            definition.description,
            _described(self.grammar),
        ]
        fields = {
            "name": self.tool.name,
            "description": "\n\n".join(filter(None, texts)) or definition.description,
            "parameters": self.parameters and json.loads(exact_json.dumps(self.parameters)),
            "strict": None if isinstance(definition, Custom) else definition.strict,
        }
        function = {key: value for key, value in fields.items() if value is not None}
        return {"type": "function", "function": function}


def _described(grammar: InputGrammar | None) -> str:
    """The model needs the grammar too, or it would be forced into text that it did not mean."""
    if grammar is None:
        return ""
    kind = "Lark grammar" if grammar.syntax == "lark" else "regular expression"
    return f"The {KEY} must match this {kind}:\n{grammar.definition}"
