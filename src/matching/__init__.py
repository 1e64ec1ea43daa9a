"""Follows a generation token by token: parsers, guard, thoughts, layout. No vLLM, no compiler."""
