"""Compares jump-forward and drafts with plain decoding, in float32, in one real vLLM engine.

Usage: python differential.py {v1,v2} {sync,async} [--speculative] [--model FOLDER] [SCENARIO...]

The model runner is chosen when vLLM is imported, so each set-up needs a process of its own.
"""

import argparse
import dataclasses
import json
import math
import os
import sys
import types
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.schemas import PERSON, PERSON_PROMPT, TICKET, TICKET_PROMPT, chat, record, string
from support.server import SETTINGS
from triton_stencil.bench.workloads import read_workloads

CONTEXT = 320
INT = {"type": "integer"}
COMMAND = 'root ::= "git " ("commit" | "rebase") " --interactive " [a-z]{1,6} " --no-verify"'
LONG_PROMPT = chat("The weather was mild that day. " * 14 + "Triage as JSON: my card was declined.")
STORY = record(story={"type": "string", "minLength": 120, "maxLength": 160}, happy_ending=string(9))


def ticket(prompt=TICKET_PROMPT, **more):
    return prompt, {"guided_json": TICKET, **more}


def person(**more):
    return PERSON_PROMPT, {"guided_json": PERSON, **more}


def padded(free_tokens):
    """A prompt that leaves only this much of the context."""
    return " a" * (CONTEXT - free_tokens)


SCENARIOS = {
    "schema": [ticket()],
    "copied values": [person()],
    "optional keys": [(PERSON_PROMPT, {"guided_json": {**PERSON, "required": ["employer"]}})],
    "ended numbers": [
        ('{"a": {"n": 3, "m": 25}, "b": 6}\n' * 4, {"guided_json": record(a=record(n=INT), b=INT)}),
        ('{"n": 3, "m": 25}\n' * 4, {"guided_json": record(n=INT)}),
        ('{"n": 4.5, "m": 7}\n' * 4, {"guided_json": record(n=INT, m=INT)}),
    ],
    "gbnf": [(chat("Rebase on main."), {"guided_grammar": COMMAND})],
    "wholly forced": [("Hi", {"guided_choice": ["the only possible answer"]})],
    "multi-byte": [
        (
            "Hi",
            {"guided_json": record(città={"enum": ["東京都🗼です", "Łódź 🚂"]}, größe=string(4))},
        ),
        ("Hi", {"guided_regex": "é(東|杲)京🗼[a-c]ü{3}"}),
    ],
    "seeds": [ticket(temperature=1.5, seed=1), person(temperature=1, seed=2, top_k=40)],
    "several choices": [ticket(temperature=2, seed=3, n=3)],
    "penalties": [
        person(presence_penalty=2, frequency_penalty=2),
        person(repetition_penalty=1.8, logit_bias={"30": 3}),
    ],
    "min_tokens": [
        ("1", {"guided_regex": "(one two three )+", "min_tokens": 10, "max_tokens": 14})
    ],
    "bad_words": [person(bad_words=["Achterberg", "Middelburg"]), ticket(bad_words=["_review"])],
    "many bad_words": [("1 2 3", {"bad_words": [f"word{n}" for n in range(256)], "max_tokens": 2})],
    "stop": [person(stop_token_ids=[1002, 79])],
    "max_tokens": [ticket(max_tokens=limit) for limit in (1, 2, 3, 9, 12)],
    "context limit": [ticket(padded(free)) for free in (1, 3, 10)],
    "logprobs": [ticket(logprobs=2), person(logprobs=1), ticket()],
    "chunked prefill": [ticket(LONG_PROMPT, temperature=1, seed=4), ticket(LONG_PROMPT)],
    "prefix cache": [ticket(padded(CONTEXT - 126))] * 2,
    "neighbours": [
        person(),
        (chat("Say 'red green blue' four times."), {"max_tokens": 20}),
        ("one two three four one two three", {"max_tokens": 12, "temperature": 0.5, "seed": 5}),
    ],
    "preemption": [(f"{n}{padded(CONTEXT - 20)}", {"guided_json": STORY}) for n in range(2)]
    + [ticket(f"{n}{padded(CONTEXT - 120)}") for n in range(4)],
    "cancellation": [person(), ticket(), ticket(), ticket()],
}
# Requests to abort, by the number of the step after which it happens.
ABORTS = {"cancellation": {1: 1, 2: 2, 3: 3}}


def emulate_gpu_scheduling(runner, asynchronous):
    """On a CPU, vLLM runs Model Runner V2 and async scheduling only when it is made to."""
    os.environ |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_NO_USAGE_STATS": "1"}
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
    os.environ["VLLM_USE_V2_MODEL_RUNNER"] = str(int(runner == "v2"))
    import torch

    if torch.cuda.is_available():
        return
    os.environ["VLLM_CPU_KVCACHE_SPACE"] = "1"
    if runner == "v2":
        os.environ["TRITON_INTERPRET"] = "1"
        import triton.backends

        driver = types.SimpleNamespace(is_active=lambda: False)
        triton.backends.backends["cpu"] = types.SimpleNamespace(driver=driver, compiler=None)
        from vllm.v1.sample.ops import topk_topp_sampler as sampler

        sampler.HAS_TRITON = False
        sampler.apply_top_k_top_p_cpu = sampler.apply_top_k_top_p_pytorch
    from vllm.platforms.cpu import CpuPlatform

    update = CpuPlatform.check_and_update_config

    def keep_async(config):
        update(config)
        config.scheduler_config.async_scheduling = asynchronous

    CpuPlatform.check_and_update_config = staticmethod(keep_async)


class Engine:
    def __init__(self, model, asynchronous, speculative):
        from vllm.v1.engine.llm_engine import LLMEngine

        from triton_stencil import compat
        from triton_stencil.engine.limits import make_room_for_bad_words
        from triton_stencil.engine.settings import OwnSettings, Settings
        from triton_stencil.plugin.constrained import Constrained
        from triton_stencil.protocol import ATTACH

        # So little room that prefills are chunked and requests preempted.
        tight = {"max_model_len": CONTEXT, "max_num_batched_tokens": 96, "max_num_seqs": 24}
        tight |= {"block_size": 128, "num_gpu_blocks_override": 7}
        settings = SETTINGS | tight | {"model": model, "async_scheduling": asynchronous}
        if speculative:
            ngram = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1}
            settings["speculative_config"] = ngram | {"prompt_lookup_max": 3}
            if asynchronous:  # "ngram" would turn that off.
                itself = {"method": "draft_model", "model": model}
                settings["speculative_config"] = itself | {"num_speculative_tokens": 2}
        make_room_for_bad_words()
        self.llm = LLMEngine.from_engine_args(Settings(OwnSettings(), settings).engine_arguments())
        self.llm.collective_rpc(ATTACH)
        compat.frontend.skip_constraint_validation(self.llm)
        self.scheduler = self.llm.engine_core.engine_core.scheduler
        self.fast = type(self.scheduler)
        self.plain = type("Plain", (Constrained, self.fast.__bases__[1]), {})
        assert self.scheduler.scheduler_config.async_scheduling == asynchronous
        self.preemptions = 0
        preempt = self.scheduler._preempt_request

        def count_preemption(*args, **kwargs):
            self.preemptions += 1
            return preempt(*args, **kwargs)

        self.scheduler._preempt_request = count_preemption
        self.sent, self.jobs = 0, {}

    def streamline(self):
        """It cannot be undone, so plain decoding has to come first."""
        from triton_stencil.protocol import MASK_LOGITS

        self.llm.collective_rpc(MASK_LOGITS)
        self.rows = Counter()
        (model,) = self.llm.apply_model(lambda model: model)
        model.logits_processor.register_forward_pre_hook(
            lambda _, inputs: self.rows.update(all_logits=len(inputs[1]))
        )

    def submit(self, prompt, sampling):
        from triton_stencil.constraints.compile import plan_constraint
        from triton_stencil.engine.bad_words import BadWords
        from triton_stencil.engine.job import Job
        from triton_stencil.matching.plan import JsonStyle
        from triton_stencil.request.generation import parse_request

        sampling = {"temperature": 0, **sampling}
        if self.llm.vllm_config.speculative_config:
            # These two are refused beside it, and its draws depend on what was drafted.
            sampling = {**sampling, "logit_bias": None, "top_k": None, "temperature": 0}
        inputs = {"text_input": prompt, "sampling_parameters": json.dumps(sampling)}
        request = parse_request(inputs, "", JsonStyle())
        spec = request.spec
        plan = spec and plan_constraint(spec.constraint, self.scheduler.vocabulary)
        words = BadWords.of(request.sampling.bad_words or [], self.llm.tokenizer)
        for choice in range(request.sampling.n):
            self.sent += 1
            self.jobs[str(self.sent)] = Job(request, prompt, plan, bad_words=words), choice
            self.start(str(self.sent), None)
            yield str(self.sent)

    def start(self, id, retraction):
        from vllm.sampling_params import RequestOutputKind

        from triton_stencil.engine.params import sampling_params

        job, choice = self.jobs[id]
        params = sampling_params(job, choice, 0, retraction)
        params.output_kind = RequestOutputKind.FINAL_ONLY
        tokens = self.llm.tokenizer.encode(job.prompt) + (retraction.kept if retraction else [])
        self.llm.add_request(id, {"prompt_token_ids": tokens}, params)

    def step(self, done):
        """Put finished completions into `done`. One that is retracted goes on, as in the server."""
        from triton_stencil.engine.outputs import retracted

        for output in self.llm.step():
            id, (new,) = output.request_id, output.outputs
            if earlier := done.get(id):
                new.token_ids = [*earlier.token_ids, *new.token_ids]
                new.logprobs = new.logprobs and [*earlier.logprobs, *new.logprobs]
            done[id] = new
            if retraction := retracted(list(new.token_ids), new.stop_reason):
                new.token_ids, new.logprobs = (
                    retraction.kept,
                    (new.logprobs or [])[: len(retraction.kept)],
                )
                self.start(id, retraction)

    def run(self, name, fast):
        """Return each request's completion, and the number of model steps."""
        self.scheduler.__class__ = self.fast if fast else self.plain
        self.llm.reset_prefix_cache()
        self.preemptions, start = 0, self.scheduler.counters.model_steps
        requests, aborts, done = SCENARIOS[name], dict(ABORTS.get(name, {})), {}
        ids = []
        for batch in [[r] for r in requests] if name == "prefix cache" else [requests]:
            ids += [id for request in batch for id in self.submit(*request)]
            while self.llm.has_unfinished_requests():
                self.step(done)
                if index := aborts.pop(self.scheduler.counters.model_steps - start, None):
                    self.llm.abort_request([ids[index]])
        for _ in range(3):  # Steps in flight, and the news of what has finished.
            self.llm.step()
        kept = [id for index, id in enumerate(ids) if index not in ABORTS.get(name, {}).values()]
        return [done[id] for id in kept], self.scheduler.counters.model_steps - start


def differences(plain, fast):
    for expected, got in zip(plain, fast, strict=True):
        for field in ("text", "finish_reason", "stop_reason"):
            if getattr(expected, field) != getattr(got, field):
                yield f"{field}: {getattr(got, field)!r}, not {getattr(expected, field)!r}"
        if list(expected.token_ids) != list(got.token_ids):
            yield f"tokens: {got.token_ids}, not {expected.token_ids}"
        elif expected.logprobs:
            for token, want, have in zip(
                got.token_ids, expected.logprobs, got.logprobs, strict=True
            ):
                if not math.isclose(want[token].logprob, have[token].logprob, abs_tol=2e-3):
                    yield f"logprob of {token}: {have[token].logprob}, not {want[token].logprob}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runner", choices=["v1", "v2"])
    parser.add_argument("scheduling", choices=["sync", "async"])
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS))
    parser.add_argument("--speculative", action="store_true")
    parser.add_argument("--model", default=SETTINGS["model"])
    parser.add_argument(
        "--workloads", type=Path, help="run the structured ones of this file instead"
    )
    arguments = parser.parse_intermixed_args()
    if arguments.workloads:
        workloads = read_workloads(arguments.workloads, ["structured"])
        SCENARIOS.update({w.id: [(chat(w.prompt), w.parameters())] for w in workloads})
        arguments.scenarios = [workload.id for workload in workloads]
    asynchronous = arguments.scheduling == "async"
    emulate_gpu_scheduling(arguments.runner, asynchronous)
    engine = Engine(arguments.model, asynchronous, arguments.speculative)
    failed = False
    expected = {name: engine.run(name, fast=False) for name in arguments.scenarios}
    engine.streamline()
    for name, (plain, plain_steps) in expected.items():
        fast, fast_steps = engine.run(name, fast=True)
        problems = list(differences(plain, fast))
        if name == "preemption" and not engine.preemptions:
            problems.append("nothing was preempted")
        if engine.scheduler.kv_cache_manager.usage or engine.scheduler.out_of_date:
            problems.append("state was left behind")
        failed |= bool(problems)
        result = {"scenario": name, "plain": plain_steps, "fast": fast_steps, "problems": problems}
        print(json.dumps(result), flush=True)
    print(json.dumps(dataclasses.asdict(engine.scheduler.counters) | engine.rows))
    return failed


if __name__ == "__main__":
    sys.exit(main())
