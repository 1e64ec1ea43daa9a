"""The unconstrained half of a mixed load."""

import itertools
from collections.abc import Iterator

from triton_stencil.bench.workloads import Body, user_says

# Short, since the last chats of a mixed load go on after its rows have ended.
CHAT_TOKENS = 32
# The two lengths share no factor, so cycling through both meets every pair before any repeats.
FORMS = (
    "Explain {} to a child.",
    "Write a short story about {}.",
    "Tell me the history of {}.",
    "What do people get wrong about {}?",
    "Write a poem about {}.",
    "Draft a letter that gets a friend interested in {}.",
    "How might {} change in fifty years?",
    "Suggest a weekend project on {}.",
    "Open a radio programme about {}.",
    "Make up a quiz on {}.",
    "Why should anyone care about {}?",
)
SUBJECTS = (
    *("bicycles", "lighthouses", "chess", "bread", "volcanoes", "jazz", "bees", "libraries"),
    *("tides", "railways", "pottery", "comets", "tea", "bridges", "whales", "maps", "glaciers"),
    *("clocks", "gardens", "opera", "deserts", "sailing", "mushrooms", "photography", "castles"),
    *("rivers", "knitting", "owls", "football", "windmills", "caves"),
)


def plain_chats() -> Iterator[Body]:
    """Different questions, since a server that learns from answers would draft a repeated one."""
    for number, form, subject in zip(itertools.count(1), *map(itertools.cycle, (FORMS, SUBJECTS))):
        text = f"Chat {number}. {form.format(subject)}"
        yield user_says(text) | {"temperature": 0, "max_tokens": CHAT_TOKENS}
