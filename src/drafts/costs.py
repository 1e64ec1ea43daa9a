"""What a draft is worth."""

# Costs, in units of one more token in a step: a step, sampling a row, and sending a probe. A step
# costs about 22, but a guess saves less, since the next step could have drafted it too.
STEP_COST = 17.0
ROW_COST = 0.2
PROBE_COST = 0.1
# With more requests than this sharing a step, guessing takes longer than it saves.
MAX_REQUESTS = 32


def pays(chance: float, tokens: int, running: int) -> bool:
    """Whether a draft is expected to save more of a step than it adds to this one."""
    saved = chance * STEP_COST / running
    return saved >= (1 - chance) * (tokens + ROW_COST) + PROBE_COST
