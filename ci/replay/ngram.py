"""The drafts of vLLM's n-gram speculator for GPUs, whose kernels are too slow to interpret."""

# A short match drafts more often, and on a GPU a wrong draft costs what no draft does.
LOOKUP_MIN, LOOKUP_MAX = 1, 5


def propose(history: str, count: int) -> list[int]:
    """What followed the last earlier place of the longest suffix, padded with the last token."""
    following = ""
    for length in range(min(LOOKUP_MAX, len(history)), LOOKUP_MIN - 1, -1):
        if (place := history.rfind(history[-length:], 0, -1)) >= 0:
            following = history[place + length : place + length + count]
            break
    return [ord(token) for token in following.ljust(count, history[-1])]
