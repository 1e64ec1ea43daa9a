"""Schemas, regexes, choices and grammars: validate, compile, match, check an output."""
