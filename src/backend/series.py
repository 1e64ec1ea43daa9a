"""The metrics that a model publishes: their names, meanings and buckets."""

OURS = {
    "stencil:requests_total": "Requests that have ended, by kind of constraint and outcome.",
    "stencil:refusals_total": "Requests answered INVALID_ARG, by the field at fault.",
    "stencil:faults_total": "Faults of the server's own. Each has an entry in the log.",
    "stencil:checks_failed_total": "Finished answers that failed the final check.",
    "stencil:retries_total": "Answers generated again, after a failed check or a dead end.",
    "stencil:constraint_compile_seconds": "Time to compile a constraint.",
    "stencil:constraint_cache_hits_total": "Requests whose constraint was already compiled.",
    "stencil:prompt_tokens_cached_total": "Prompt tokens that the prefix cache held.",
    "stencil:model_steps_total": "Forward passes of the model.",
    "stencil:request_steps_total": "Forward passes, once for each request that took part.",
    "stencil:tokens_jumped_total": "Output tokens that a grammar forced, and that took no step.",
    "stencil:tokens_drafted_total": "Guessed tokens that the model was asked to verify.",
    "stencil:drafts_accepted_total": "Guessed tokens that held.",
    "stencil:engine_restarts_total": "Times that a dead engine was started again.",
    "stencil:requests_running": "Choices that the engine is working on.",
    "stencil:requests_waiting": "Choices in the engine's queue.",
    "stencil:kv_cache_usage": "The share of the KV cache in use, from 0 to 1.",
}
# vLLM's names and buckets. They include those of NVIDIA's backend, so all dashboards carry over.
VLLMS = {
    "vllm:num_requests_running": "Choices that the engine is working on.",
    "vllm:num_requests_waiting": "Choices in the engine's queue.",
    "vllm:kv_cache_usage_perc": "The share of the KV cache in use, from 0 to 1.",
    "vllm:prefix_cache_queries_total": "Prompt tokens looked for in the prefix cache.",
    "vllm:prefix_cache_hits_total": "Prompt tokens found in the prefix cache.",
    "vllm:num_preemptions_total": "Times that a running request lost its KV cache to others.",
    "vllm:prompt_tokens_total": "Prompt tokens taken in.",
    "vllm:generation_tokens_total": "Output tokens, forced and drafted ones included.",
    "vllm:request_success_total": "Choices that have ended, by the reason.",
    "vllm:time_to_first_token_seconds": "Time from a request's arrival to its first token.",
    "vllm:inter_token_latency_seconds": "Time between one step's output and the next.",
    "vllm:request_time_per_output_token_seconds": "A request's decode time, for each token.",
    "vllm:e2e_request_latency_seconds": "Time from a request's arrival to its end.",
    "vllm:request_queue_time_seconds": "Time that a request spent in the engine's queue.",
    "vllm:request_prefill_time_seconds": "Time from leaving the queue to the first token.",
    "vllm:request_decode_time_seconds": "Time from a request's first token to its end.",
    "vllm:request_prompt_tokens": "Prompt tokens in a request.",
    "vllm:request_generation_tokens": "Output tokens of a request.",
    "vllm:request_max_num_generation_tokens": "Output tokens of a request's longest choice.",
    "vllm:request_params_n": "Choices that a request asked for.",
}
NVIDIAS = {"vllm:time_per_output_token_seconds": "Time between one step's output and the next."}

# The series that start at 0 in each family that has labels of its own. `rate` would miss a series'
# first increase if it had not been scraped before.
FIRST_LABELS: dict[str, list[tuple[tuple[str, str], ...]]] = {
    "stencil:requests_total": [],
    "stencil:refusals_total": [],
    "vllm:request_success_total": [
        (("finished_reason", reason),)
        for reason in ("stop", "length", "repetition", "abort", "error")
    ],
}


def histogram_buckets(context: int) -> dict[str, list[float]]:
    """The upper bounds for each histogram, in a model with that context length."""
    steps = (digit * 10**power for power in range(9) for digit in (1, 2, 5))
    tokens: list[float] = [step for step in steps if step <= context]
    first = [0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10]
    between = [0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5]
    longer = [5, 7.5, 10, 20, 40, 80]
    whole = [0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60]
    whole += [120, 240, 480, 960, 1920, 7680]
    return {
        "stencil:constraint_compile_seconds": [0.001, 0.005, 0.025, 0.1, 0.5, 2, 5],
        "vllm:time_to_first_token_seconds": [*first, 20, 40, 80, 160, 640, 2560],
        "vllm:time_per_output_token_seconds": between,
        "vllm:inter_token_latency_seconds": between + longer,
        "vllm:request_time_per_output_token_seconds": between + longer,
        "vllm:e2e_request_latency_seconds": whole,
        "vllm:request_queue_time_seconds": whole,
        "vllm:request_prefill_time_seconds": whole,
        "vllm:request_decode_time_seconds": whole,
        "vllm:request_prompt_tokens": tokens,
        "vllm:request_generation_tokens": tokens,
        "vllm:request_max_num_generation_tokens": tokens,
        "vllm:request_params_n": [1, 2, 5, 10, 20],
    }
