"""Finds where a schema's instance ends inside a longer text, and validates it."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

from triton_stencil import exact_json
from triton_stencil.constraints.grammar import literal_values, xml_values
from triton_stencil.constraints.grammar.model import Value
from triton_stencil.constraints.regex import tree
from triton_stencil.constraints.regex.tree import Node
from triton_stencil.constraints.schema import schema_checker
from triton_stencil.constraints.schema.notations import LITERAL_NOTATIONS
from triton_stencil.constraints.schema.style import JSON_SPACE
from triton_stencil.errors import InvalidRequest, Violation
from triton_stencil.matching.spelling.lexer import MAX_EXPONENT, MAX_NUMBER_LENGTH, is_too_long

_WHITESPACE = tree.repeat(JSON_SPACE, 0, None)
_NUMBER = re.compile(r"-?[0-9][0-9.eE+-]*")
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)
# A number may run into the text behind it. This many of its last characters may be that text's.
MAX_OVERLAP = 40
_STRING_OR_NUMBER = re.compile(rf'"(?:\\.|[^"\\])*+"|({_NUMBER.pattern})')


@contextmanager
def naming(value: Value) -> Iterator[None]:
    """Add the schema's place in the grammar or the tag to an error raised inside."""
    try:
        yield
    except InvalidRequest as error:
        raise type(error)(f"for the schema at {value.place}: {error}") from None


class ValueReader:
    """The final check of one `Value` in a grammar or a tag."""

    def __init__(self, value: Value) -> None:
        self._value = value

    @cached_property
    def _check(self) -> Callable[[str], None]:
        """Built on first use, since an answer calls few of its tools."""
        return schema_checker(self._value.schema)

    def in_context(self) -> Node:
        """The value with the whitespace around it. In XML, an empty object leaves no text."""
        node: Node = self._value
        if self._value.notation in xml_values.NOTATIONS:
            with suppress(Violation):
                self._check("{}")
                node = tree.repeat(node, 0, 1)
        return tree.sequence([_WHITESPACE, node, _WHITESPACE])

    def ends(self, text: str, start: int) -> list[int]:
        """Where a valid instance that starts here can end. Raises `Violation` for a bad one."""
        ends, failures = [], []
        for end, instance in self._candidates(text, start):
            try:
                if end not in ends:
                    self._check(instance)
                    self._check_numbers(instance)
                    ends.append(end)
            except Violation as violation:
                failures.append(violation)
        if failures and not ends:
            with naming(self._value):
                raise failures[0]
        return ends

    def _check_numbers(self, instance: str) -> None:
        """A number that is too long may have been cut short. It passes if the schema has it."""
        for number in _STRING_OR_NUMBER.findall(instance):
            if (
                is_too_long(number.encode())
                and number[:MAX_NUMBER_LENGTH] not in self._value.schema
            ):
                raise Violation(
                    f"a number has over {MAX_NUMBER_LENGTH} characters or an exponent over "
                    f"{MAX_EXPONENT}; send it as a string"
                )

    def _candidates(self, text: str, start: int) -> Iterator[tuple[int, str]]:
        if self._value.notation in LITERAL_NOTATIONS:
            yield from literal_values.readings(text, start, self._value.notation)
        elif self._value.notation != "json":
            schema = exact_json.loads(self._value.schema)
            yield from xml_values.readings(text, start, self._value.notation, schema)
        elif number := _NUMBER.match(text, start):
            for end in range(number.end(), max(start, number.end() - MAX_OVERLAP), -1):
                yield end, text[start:end]
        elif text[start] in '{["tfn':
            with suppress(ValueError, RecursionError):
                end = _DECODER.raw_decode(text, start)[1]
                yield end, text[start:end]
