"""Each side's engine: vLLM's real engine core and scheduler, around a model with dummy weights."""

import itertools
import json
import tempfile
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

from replay import ngram
from replay.cases import NGRAM, STENCIL
from replay.executors import MeasuredExecutor, SimulatedExecutor
from replay.jobs import Jobs
from replay.recordings import MAX_TOKENS
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.v1.engine.core import EngineCore
from vllm.v1.executor.abstract import Executor

from support.engines import attach, stencil_engine, stock_engine
from support.server import ON_GPU
from triton_stencil import compat
from triton_stencil.engine.params import sampling_params

SHAPE_KEYS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
TINY = dict(zip(SHAPE_KEYS, (32, 32, 1, 1), strict=True))
LLAMA_8B = dict(zip(SHAPE_KEYS, (4096, 14336, 32, 32), strict=True))
LLAMA_8B |= {"num_key_value_heads": 8, "vocab_size": 128256}
BLOCK = 32
# What an H100 has room for beside the 8B model.
KV_TOKENS = 430_000


class Engine:
    """A subclass says how its side is built, and how a request is put to it."""

    speculated = 0

    def __init__(self, side: str, tokenizer: str, context: int, measured: bool):
        self._ids, self._measured = map(str, itertools.count()), measured
        # The limits are those of vLLM's server on an H100.
        settings = {"max_num_seqs": 1024, "max_num_batched_tokens": 8192, "block_size": BLOCK}
        settings |= {"tokenizer": tokenizer, "load_format": "dummy", "max_model_len": context}
        settings |= {"async_scheduling": True, "enable_prefix_caching": True}
        settings |= {"disable_log_stats": True, "dtype": "bfloat16"}
        is_full_size = measured and ON_GPU
        if not is_full_size:
            settings["num_gpu_blocks_override"] = KV_TOKENS // BLOCK
        self._folder = tempfile.TemporaryDirectory()
        _write_model(
            Path(self._folder.name), LLAMA_8B if is_full_size else TINY, tokenizer, context
        )
        unwarmed = patch.object(Executor, "compile_or_warm_up_model")
        # Reading the vocabulary takes longer than most cases do.
        compat.tokenizers.vocabulary_of = _once(compat.tokenizers.vocabulary_of)
        with nullcontext() if is_full_size else unwarmed:
            self.llm = self._build(side, settings | {"model": self._folder.name})
        self._real_executor = self.core.model_executor
        self.jobs = Jobs(self.llm)
        self._job = cache(lambda recording: self.jobs.make(recording.body))

    @property
    def core(self):
        return self.llm.engine_core.engine_core

    def start_case(self, costs):
        """Forget all earlier requests. Returns the executor, which has the clock."""
        if self._measured:
            executor = MeasuredExecutor(self._real_executor, self.speculated)
        else:
            executor = SimulatedExecutor(self._real_executor, self.speculated, costs)
        self._reset(executor)
        if not self._measured:  # Work in other threads would not reach the clock.
            self.core.structured_output_manager.fill_bitmask_parallel_threshold = float("inf")
        return executor

    def _admit(self, tokens, params):
        """What the front end and the engine's input thread do. Waits for the grammar."""
        prompt = {"type": "token", "prompt_token_ids": list(tokens)}
        sent = self.llm.input_processor.process_inputs(
            next(self._ids), prompt, params, supported_tasks=("generate",)
        )
        request, _ = self.core.preprocess_add_request(sent)
        structured = request.structured_output_request
        if structured and isinstance(structured._grammar, Future):
            structured._grammar.result()
        return request


class Stencil(Engine):
    def _build(self, side, settings):
        return stencil_engine(settings, **STENCIL[side])

    def _reset(self, executor):
        """A new engine core on the same worker, since Stencil's scheduler learns as it goes."""
        with suppress(ModuleNotFoundError):
            import_module("triton_stencil.plugin.timing").clock = executor.clock.now
        old = self.core
        caches = old.scheduler.kv_cache_config
        with patch.object(EngineCore, "_initialize_kv_caches", lambda *_: caches):
            self.llm.engine_core.engine_core = EngineCore(
                old.vllm_config, lambda _: executor, log_stats=False
            )
        attach(self.llm)

    def request(self, recording, tokens):
        return self._admit(tokens, sampling_params(self._job(recording), 0, 0))


class Stock(Engine):
    def _build(self, side, settings):
        if side.startswith(NGRAM):
            self.speculated = int(side.removeprefix(NGRAM))
            settings["speculative_config"] = {
                "method": "ngram_gpu",
                "num_speculative_tokens": self.speculated,
                "prompt_lookup_min": ngram.LOOKUP_MIN,
                "prompt_lookup_max": ngram.LOOKUP_MAX,
            }
        llm = stock_engine(settings)
        if self.speculated and self._measured:
            llm.collective_rpc(_spoil_drafts)
        return llm

    def _reset(self, executor):
        self.core.model_executor = executor
        assert self.llm.reset_prefix_cache()

    def request(self, recording, tokens):
        """Without its constraint if vLLM's grammar is narrower than the recorded answer's was."""
        job, answer = self._job(recording), recording.answer_token_ids
        greedy = {"temperature": 0, "max_tokens": MAX_TOKENS}
        if spec := job.call_plan.spec if job.call_plan else job.request.spec:
            structured = _structured_outputs(spec.constraint)
            request = self._admit(tokens, SamplingParams(**greedy, structured_outputs=structured))
            if request.structured_output_request.grammar.validate_tokens(answer) == answer:
                return request
        return self._admit(tokens, SamplingParams(**greedy))


def start_engine(side: str, tokenizer: str, context: int, measured: bool) -> Engine:
    return (Stencil if side in STENCIL else Stock)(side, tokenizer, context, measured)


def _structured_outputs(constraint):
    if constraint.kind == "choice":
        return StructuredOutputsParams(choice=json.loads(constraint.source))
    field = "grammar" if constraint.kind in ("gbnf", "lark") else constraint.kind
    return StructuredOutputsParams(**{field: constraint.source})


def _spoil_drafts(worker):
    """A worker that accepted drafts of its own would run past the scheduler's blocks."""
    speculator = worker.model_runner.speculator
    propose = speculator.propose
    speculator.propose = lambda *args, **kwargs: propose(*args, **kwargs).fill_(1)


def _write_model(folder: Path, shape: dict, tokenizer: str, context: int) -> None:
    from vllm.tokenizers import cached_get_tokenizer

    words = cached_get_tokenizer(tokenizer)
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama"}
    config |= {"vocab_size": len(words), "eos_token_id": words.eos_token_id}
    config |= {"max_position_embeddings": context}
    (folder / "config.json").write_text(json.dumps(config | shape))


def _once(function):
    results = []

    def first_result(*arguments):
        if not results:
            results.append(function(*arguments))
        return results[0]

    return first_result
