"""Ends an unfinished answer with the shortest text that makes it valid."""
