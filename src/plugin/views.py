"""The parts of vLLM's classes that the plug-in uses, typed. `compat.hooks` checks each at load."""

from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

from triton_stencil.plugin.tails import Tail


class Request(Protocol):
    """`vllm.v1.request.Request`."""

    request_id: str
    sampling_params: Any  # None for an embedding.
    structured_output_request: Any
    status: Any
    stop_reason: int | str | None
    max_tokens: int
    cache_salt: str | None
    prompt_token_ids: Sequence[int]
    output_token_ids: Sequence[int]
    all_token_ids: list[int]
    spec_token_ids: list[int]
    # Tokens whose KV is in the cache, or will be once the steps in flight are done.
    num_computed_tokens: int
    is_prefill_chunk: bool
    # The rest serve async scheduling. A placeholder stands for a token that is being sampled.
    num_output_placeholders: int
    num_output_placeholder_steps: int
    num_in_flight_tokens: int
    num_stale_output_tokens: int
    drop_stale_output: bool
    next_decode_eligible_step: int

    @property
    def num_tokens(self) -> int: ...
    @property
    def num_output_tokens(self) -> int: ...
    @property
    def use_structured_output(self) -> bool: ...
    @property
    def has_encoder_inputs(self) -> bool: ...
    def append_output_token_ids(self, token_ids: list[int]) -> None: ...


class NewRequestData(Protocol):
    """What a worker is told of a request that it does not know."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    req_id: str
    prompt_token_ids: list[int] | Tail
    # The prompt and the output so far. vLLM itself leaves it None for Model Runner V1.
    prefill_token_ids: list[int] | Tail
    block_ids: tuple[list[int], ...]  # A list for each group of layers.
    num_computed_tokens: int


class SchedulerOutput(Protocol):
    """One step, as the workers are told to run it."""

    scheduled_new_reqs: list[NewRequestData]
    num_scheduled_tokens: dict[str, int]
    total_num_scheduled_tokens: int
    scheduled_spec_decode_tokens: dict[str, list[int]]
    new_block_ids_to_zero: list[int] | None


class GrammarOutput(Protocol):
    """A step's masks: one row for each sampled position of the requests named."""

    structured_output_request_ids: list[str]
    grammar_bitmask: Any
    num_acceptable_drafts: list[int] | None


class ModelRunnerOutput(Protocol):
    """What a step sampled, with one row for each request."""

    req_ids: list[str]
    sampled_token_ids: list[list[int]]
    logprobs: Any


class BlockPool(Protocol):
    def get_num_free_blocks(self) -> int: ...
    def get_new_blocks(self, num_blocks: int) -> list[Any]: ...
    def free_blocks(self, ordered_blocks: list[Any]) -> None: ...


class KVCacheManager(Protocol):
    block_pool: BlockPool

    @property
    def usage(self) -> float: ...
    def allocate_slots(
        self, request: Request, num_new_tokens: int, *, num_lookahead_tokens: int
    ) -> object | None: ...
    def get_block_ids(self, request_id: str) -> tuple[list[int], ...]: ...
    def get_blocks(self, request_id: str) -> Any: ...
    def take_new_block_ids(self) -> list[int]: ...


class Scheduler:
    """`vllm.v1.core.sched.scheduler.Scheduler`, as the base that mypy sees behind our mixins."""

    vllm_config: Any
    kv_cache_config: Any
    kv_cache_manager: KVCacheManager
    requests: dict[str, Request]
    running: list[Request]
    finished_req_ids: set[str]
    block_size: int
    max_model_len: int
    max_num_running_reqs: int
    max_num_scheduled_tokens: int
    num_lookahead_tokens: int

    def has_requests(self) -> bool:
        raise NotImplementedError

    def get_request_counts(self) -> tuple[int, int]:
        """How many are running, and how many waiting."""
        raise NotImplementedError

    def schedule(self, *args: Any, **kwargs: Any) -> SchedulerOutput:
        raise NotImplementedError

    def get_grammar_bitmask(self, step: SchedulerOutput) -> GrammarOutput | None:
        raise NotImplementedError

    def update_from_output(self, step: SchedulerOutput, result: ModelRunnerOutput) -> Any:
        raise NotImplementedError

    def _make_cached_request_data(self, *args: Any, **kwargs: Any) -> Any:
        """Tells the workers of the requests that they know already."""
        raise NotImplementedError

    def _update_after_schedule(self, step: SchedulerOutput) -> None:
        """Counts the step's tokens as computed. It is the last chance to change the step."""
        raise NotImplementedError

    def _update_request_with_output(
        self, request: Request, sampled: list[int], **options: Any
    ) -> tuple[list[int], bool]:
        """Appends the tokens up to a stop. Returns those, and whether the request has stopped."""
        raise NotImplementedError

    def _free_request(self, request: Request, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError
