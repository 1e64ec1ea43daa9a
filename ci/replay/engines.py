"""Each side's engine: vLLM's real engine core and scheduler, around a model with dummy weights."""

import itertools
import json
import tempfile
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from functools import cache
from importlib import import_module
from inspect import signature
from pathlib import Path
from unittest.mock import patch

from replay.clocks import SimulatedThreads
from replay.executors import MeasuredExecutor, SimulatedExecutor
from replay.jobs import Jobs
from replay.recordings import MAX_TOKENS
from replay.sides import STENCIL, STOCK, Side
from replay.speculators import Ngram
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.v1.engine.core import EngineCore
from vllm.v1.executor.abstract import Executor

from support.engines import attach, stencil_engine, stock_engine
from support.server import ON_GPU
from triton_stencil import compat
from triton_stencil.engine.params import sampling_params
from triton_stencil.engine.settings import OwnSettings, Settings

SHAPE_KEYS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
TINY = dict(zip(SHAPE_KEYS, (32, 32, 1, 1), strict=True))
LLAMA_8B = dict(zip(SHAPE_KEYS, (4096, 14336, 32, 32), strict=True))
LLAMA_8B |= {"num_key_value_heads": 8, "vocab_size": 128256}
BLOCK = 32
# What an H100 has room for beside the 8B model.
KV_TOKENS = 430_000
# The most that vLLM fills masks with, once a step has more than 128 and there is no speculator.
MASK_THREADS = 8


class Engine:
    """A subclass says how its side is built, and how a request is put to it."""

    def __init__(self, side: Side, tokenizer: str, context: int, measured: bool):
        self._ids, self._measured = map(str, itertools.count()), measured
        # The limits are those of vLLM's server on an H100.
        settings = {"max_num_seqs": 1024, "max_num_batched_tokens": 8192, "block_size": BLOCK}
        settings |= {"tokenizer": tokenizer, "load_format": "dummy", "max_model_len": context}
        settings |= {"async_scheduling": True, "enable_prefix_caching": True}
        settings |= {"disable_log_stats": True, "dtype": "bfloat16"}
        if side.count:  # All look alike to the scheduler, and the worker's own drafts are not used.
            settings["speculative_config"] = {
                "method": "ngram_gpu",
                "num_speculative_tokens": side.count,
                "prompt_lookup_min": Ngram.SHORTEST,
                "prompt_lookup_max": Ngram.LONGEST,
            }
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
        if side.count and measured:
            self.llm.collective_rpc(_spoil_drafts)
        self._real_executor = self.core.model_executor
        self.jobs = Jobs(self.llm)
        self._job = cache(lambda recording: self.jobs.make(recording.body))

    @property
    def core(self):
        return self.llm.engine_core.engine_core

    def start_case(self, side: Side, costs):
        """Forget all earlier requests. Returns the executor, which has the clock."""
        speculator = side.new_speculator()
        if self._measured:
            executor = MeasuredExecutor(self._real_executor, speculator)
        else:
            executor = SimulatedExecutor(self._real_executor, speculator, costs)
        # vLLM sets KV slots aside for the drafts of a model.
        self._reset(side, executor, side.count if speculator and speculator.is_trained else 0)
        if not self._measured:  # Work in real threads would not reach the clock.
            threads = SimulatedThreads(executor.clock.python, self.mask_threads)
            self.core.structured_output_manager.executor_for_fillmask = threads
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
    mask_threads = 1  # Much of its work on a mask holds the GIL.

    def _build(self, side, settings):
        self._settings = settings
        return stencil_engine(settings)

    def _reset(self, side, executor, lookahead):
        """A new engine core on the same worker, since Stencil's scheduler learns as it goes."""
        with suppress(ModuleNotFoundError):
            import_module("triton_stencil.plugin.timing").clock = executor.clock.now
        old, own = self.core, OwnSettings(**STENCIL[side.server])
        arguments = Settings(own, self._settings).engine_arguments()
        old.vllm_config.additional_config = arguments.additional_config
        caches = old.scheduler.kv_cache_config
        quiet = {"log_stats": False} if "log_stats" in signature(EngineCore).parameters else {}
        with patch.object(EngineCore, "_initialize_kv_caches", lambda *_: caches):
            self.llm.engine_core.engine_core = EngineCore(
                old.vllm_config, lambda _: executor, **quiet
            )
        self.core.scheduler.num_lookahead_tokens = lookahead
        self.core.scheduler.has_mamba_layers = side.server == "hybrid"
        attach(self.llm)

    def request(self, recording, tokens):
        return self._admit(tokens, sampling_params(self._job(recording), 0, 0))


class Stock(Engine):
    mask_threads = MASK_THREADS

    def _build(self, side, settings):
        backend = {"structured_outputs_config": {"backend": STOCK[side.server]}}
        return stock_engine(settings | backend)

    def _reset(self, side, executor, lookahead):
        self.core.model_executor = executor
        self.core.scheduler.num_lookahead_tokens = lookahead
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


def start_engine(side: Side, tokenizer: str, context: int, measured: bool) -> Engine:
    return (Stencil if side.is_stencil else Stock)(side, tokenizer, context, measured)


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
