"""What is measured, and what comes of it."""

from dataclasses import dataclass

from replay.costs import Costs

# The task that takes a row of each of the others in turn.
ALL = "all"


@dataclass(frozen=True)
class Case:
    task: str
    # The number of clients, each of which sends its next request once it has an answer.
    load: int
    # None for the prompts as they were recorded.
    prompt_tokens: int | None
    # Whether half of the clients chat.
    mixed: bool
    # None on a real GPU.
    costs: Costs | None
    rows: int
    warm_up_rows: int
    # Each client sends at least this many requests, on average.
    rounds: int
    shared_padding: bool


@dataclass(frozen=True)
class Result:
    """Of one side in one case. A mixed load's chats count only in `chat_token_ms` and per step."""

    requests: int
    # Requests for a row that this engine had already answered.
    repeats: int
    # Requests that a peer got without their constraint, since it refuses the recorded answer.
    unconstrained: int
    wrong_answers: int
    # Means for a request.
    latency_ms: float
    answer_tokens: float
    request_steps: float
    seconds: float
    model_steps: int
    # Means for a model step, until the first client has nothing more to send.
    python_ms: float
    step_rows: float
    step_tokens: float
    chat_token_ms: float | None
