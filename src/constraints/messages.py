"""What a grammar engine says, made fit for a client."""

import re

MAX_LENGTH = 300
_NOISE = re.compile(
    r"\[\d\d:\d\d:\d\d\] *"  # xgrammar's clock,
    r"|\S+\.(?:cc|h|rs):\d+(?::\d+)?:? *"  # source files,
    r"|Check failed: .*? is false: *"
    r"|\bat \d+\(\d+\): *"  # and places in a grammar that the client did not write.
)


def without_noise(message: str) -> str:
    lines = _NOISE.sub("", message).strip().splitlines()
    return lines[0][:MAX_LENGTH].rstrip(". ") if lines else "no reason given"
