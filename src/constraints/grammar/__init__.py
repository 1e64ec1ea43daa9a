"""GBNF and Lark: read into one form, written out for an engine, and checked without it."""
