"""What the Triton side and vLLM's engine process tell each other."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

# Our key in vLLM's `additional_config` and in a request's `extra_args`.
KEY = "stencil"

# Stop reasons. A user's stop string cannot hold a NUL, so it is never taken for one of these.
WHOLE_AT_LIMIT = "\0whole"
DEAD_END = "\0dead end: "
FAULT = "\0fault: "  # With the name of an exception in our own code.
NUMBER_TOO_LONG = "\0number too long"
# With a count and the token that was refused: the answer is to go on from that many tokens back.
RETRACT = "\0retract "

# In place of token ids among a position's logprobs, for a request that asks for confidence. The
# first two come with a probability. The last stands for a token that was not sampled.
RULED_OUT, RULED_OUT_UNQUOTED, FORCED = -1, -2, -3
# How many logprobs such a request takes from vLLM, and how many of them give way to those two.
SCORED_LOGPROBS, FIGURES = 20, 2

# The methods that the plug-in adds to vLLM's engine core.
ATTACH = "stencil_attach"
USE = "stencil_use"
READ_COUNTERS = "stencil_counters"
SCHEDULER = "triton_stencil.plugin.scheduler.build"


def extension_name(user_extension: str | None) -> str:
    """The name that vLLM resolves to our worker extension, on top of the user's if there is one."""
    name = "Extension" + (f"+{user_extension}".replace(".", "/") if user_extension else "")
    return f"triton_stencil.plugin.worker.{name}"


class Feature(StrEnum):
    """What may be on or off in an engine. The values are what the log calls them."""

    CONSTRAINTS = "constraints"
    CONFIDENCE = "confidence"
    JUMPS = "jump-forward"
    # Under async scheduling, a request's next step may have begun by the time that it jumps.
    EARLY_JUMPS = "jumps past a step in flight"
    DRAFTS = "drafts"
    FORKS = "several drafts for one place"
    # Under async scheduling, a request that expects to jump or draft is left out of the next step.
    SITTING_OUT = "sitting out a step"
    TAILS = "jumps that send only new tokens"
    FEW_LOGITS = "logits for allowed tokens only"
    LARGE_PROMPTS = "threads of their own for large prompts"
    SHARED_PARAMS = "sampling parameters without a deep copy"
    CPU_FIXES = "fixes for vLLM's CPU build"


class DraftSource(StrEnum):
    """Where drafts come from. The values are what model.json calls them."""

    PROMPT = "prompt"
    ANSWER = "answer"
    REHEARSALS = "rehearsals"
    ARCHIVE = "archive"
    OPTIONS = "options"
    STRUCTURE = "structure"
    COPIES = "copies"


class Retraction(NamedTuple):
    """What a request needs in order to go on from an earlier one."""

    kept: list[int]  # The answer's tokens so far. They now end the prompt.
    taken_back: int = 0
    # None where it was Triton's side that ended the earlier request.
    refused: int | None = None


class Scoring(NamedTuple):
    """What a constrained request needs of its logprobs."""

    # The workers are to measure what its masks rule out.
    is_scored: bool = False
    # The client gets logprobs, so each forced token has to be sampled too.
    needs_every_token: bool = False

    @property
    def is_only_scored(self) -> bool:
        """Whether its logprobs serve confidence and nothing else."""
        return self.is_scored and not self.needs_every_token


@dataclass(frozen=True)
class DecodingSettings:
    jump_forward: bool = True
    drafts: tuple[str, ...] = tuple(source.value for source in DraftSource)
    user_scheduler: str | None = None
    masked_logits: bool = True


@dataclass
class Counters:
    """Totals since the engine started."""

    model_steps: int = 0
    # Model steps, counted once for each request that took part.
    request_steps: int = 0
    tokens_jumped: int = 0
    tokens_drafted: int = 0
    drafts_accepted: int = 0
