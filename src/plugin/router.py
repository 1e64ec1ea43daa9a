"""Gives each request the grammar engine that its plan names, in place of vLLM's one for all."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from cachetools import LRUCache

from triton_stencil.matching.engines import Parser
from triton_stencil.matching.matcher import Matcher, TokenRules
from triton_stencil.matching.parsers import compile_plan
from triton_stencil.matching.plan import Plan
from triton_stencil.matching.thinking import ThinkingMatcher
from triton_stencil.matching.vocabulary import Vocabulary
from triton_stencil.plugin import scheduling
from triton_stencil.plugin.grammars import RequestGrammar, log_fault
from triton_stencil.plugin.views import Request
from triton_stencil.structured import take_plan

# Each compile has already passed the limits in a worker, so none holds a thread for long.
COMPILE_THREADS = 16
STACK_BYTES = 64 << 20
# In units of 32 KB of Lark. A grammar for xgrammar counts more: it holds a mask for each state.
CACHE_WEIGHT = 256
XGRAMMAR_WEIGHT = 8


class GrammarRouter:
    """Stands in for the backend of vLLM's `StructuredOutputManager`."""

    def __init__(self, vocabulary: Vocabulary, model_tokens: int, jumps: bool) -> None:
        # A mask is as wide as the model's logits. The tokenizer may have more tokens than that.
        self._width = (model_tokens + 31) // 32
        self._vocabulary = vocabulary
        self._jumps = jumps
        threading.stack_size(STACK_BYTES)
        self._threads = ThreadPoolExecutor(COMPILE_THREADS, "stencil-grammar")
        self._lock = threading.Lock()
        self._compiled: LRUCache[Plan, tuple[int, Future[Any]]]
        self._compiled = LRUCache(CACHE_WEIGHT, getsizeof=lambda entry: entry[0])
        vocabulary.build_indexes()

    def take_over(self, manager: Any) -> None:
        if hasattr(manager, "backend"):  # It allocates the masks. In 0.36 the manager does that.
            manager.backend = self
        manager.enable_in_reasoning = True  # Some models bring a parser that would hold masks back.
        manager.grammar_init = self.grammar_init

    def grammar_init(self, request: Request) -> None:
        params = request.sampling_params
        plan, thinking, retraction, scoring = take_plan(params)
        rules = _take_rules(params, len(retraction.kept) if retraction else 0)
        canonical = self._jumps and (params.logprobs is None or scoring.is_only_scored)
        grammar: Future[RequestGrammar] = Future()

        def start(compiled: Future[Callable[[], Parser]]) -> None:
            try:
                parts = (compiled.result()(), self._vocabulary, rules)
                matcher = ThinkingMatcher(thinking, *parts) if thinking else Matcher(*parts)
                ready = RequestGrammar(matcher, plan, canonical, self._width)
                ready.is_scored = scoring.is_scored
                ready.jumps_while_scored = scoring.is_only_scored
                ready.on_failure = lambda: self._forget(plan)
                if retraction:
                    ready.resume(retraction)
                grammar.set_result(ready)
            except Exception as error:  # vLLM fails this request alone.
                log_fault("A request's grammar did not start", error)
                grammar.set_exception(error)

        request.structured_output_request.grammar = grammar
        compiling = self._compile(plan)
        if retraction:  # It may keep thousands of tokens, which this thread must not wait for.
            compiling.add_done_callback(lambda compiled: self._threads.submit(start, compiled))
        else:
            compiling.add_done_callback(start)

    def _compile(self, plan: Plan) -> Future[Callable[[], Parser]]:
        with self._lock:
            if plan not in self._compiled:
                weight = 1 + len(plan.grammar) // 32768
                weight *= 1 if plan.format == "lark" else XGRAMMAR_WEIGHT
                compiling = self._threads.submit(compile_plan, plan, self._vocabulary)
                self._compiled[plan] = (min(weight, CACHE_WEIGHT // 2), compiling)
            return self._compiled[plan][1]

    def _forget(self, plan: Plan) -> None:
        """A failed grammar compiles again, which must not be on the thread that admits requests."""
        with self._lock:
            self._compiled.pop(plan, None)

    def allocate_token_bitmask(self, max_num_seqs: int) -> Any:
        return torch.full((max_num_seqs, self._width), -1, dtype=torch.int32)

    def destroy(self) -> None:
        self._threads.shutdown(cancel_futures=True)


def _take_rules(params: Any, inherited: int) -> TokenRules:
    """Move the token rules from the sampler to the matcher, which sees where they conflict."""
    allowed = params.allowed_token_ids
    rules = TokenRules(
        stop_tokens=frozenset(params.stop_token_ids or ()),
        min_tokens=params.min_tokens and params.min_tokens + inherited,
        bad_words=params.bad_words_token_ids or (),
        allowed_tokens=None if allowed is None else frozenset(allowed),
    )
    scheduling.clear_token_rules(params)
    return rules
