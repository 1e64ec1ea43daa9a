"""Compares jump-forward and drafts with plain decoding, in real vLLM engines.

Stencil answers each scenario first. Plain decoding then answers the same prompts: stock vLLM where
it can, and Stencil without jumps where it cannot. The engines run one after another.

In float32 the tokens must be the same. In bfloat16, rounding depends on how tokens fall into steps,
so an answer may leave the plain one, but only for a token that plain decoding ranks nearly as high.
"""

import argparse
import dataclasses
import hashlib
import json
import math
import multiprocessing
import os
import pickle
import sys
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.engines import (
    RUNNERS,
    VLLM,
    emulate_gpu_scheduling,
    fix_prices,
    scheduler_of,
    stencil_engine,
    stock_engine,
)
from support.models import HYBRIDS, random_model
from support.scenarios import (
    ABORTS,
    AT_ONCE,
    BLOCK,
    CONTEXT,
    FOLLOW_UP,
    FOLLOWED_UP,
    RANDOM_SCENARIOS,
    SCENARIOS,
)
from support.schemas import chat
from support.server import GPU_SHARE, MODEL, ON_GPU
from triton_stencil.bench.workloads import read_workloads
from triton_stencil.drafts.drafter import Draft
from triton_stencil.launch.triton import ENGINE_DEFAULTS
from triton_stencil.protocol import RULED_OUT, RULED_OUT_UNQUOTED

# Tells a pipeline's workers what to emulate. Each is spawned, and so imports this file first.
WORKERS = "DIFFERENTIAL_WORKERS"
# How far two logprobs may be apart. A bfloat16 logit between 16 and 32 is a multiple of 0.125.
TOLERANCE = {"float32": 2e-3, "bfloat16": 0.5}
# How many tokens plain decoding ranks at each place, where near ties are allowed.
RANKED = 20
# "dense" keeps a recurrent state for every block.
CACHES = {
    "default": {},
    "dense": {"prefix_cache_retention_interval": None},
    "off": {"enable_prefix_caching": False},
}
# The constraints for which vLLM's llguidance backend makes our masks, with its names for them.
STOCK_CONSTRAINTS = {
    "guided_regex": "regex",
    "guided_choice": "choice",
    "guided_grammar": "grammar",
}


@dataclass(frozen=True)
class Setup:
    side: str  # "fast", "no jumps" or "stock"
    runner: str
    model: str
    dtype: str
    blocks: int
    asynchronous: bool = False
    speculative: bool = False
    cache: str = "default"
    stages: int = 1

    @property
    def is_exact(self):
        return self.dtype == "float32"

    def settings(self):
        settings = {"model": self.model, "dtype": self.dtype, "async_scheduling": self.asynchronous}
        # So little room that prefills are chunked and requests preempted.
        settings |= {"max_model_len": CONTEXT, "max_num_batched_tokens": 96, "max_num_seqs": 24}
        settings |= {"block_size": BLOCK, "num_gpu_blocks_override": self.blocks} | GPU_SHARE
        settings |= CACHES[self.cache] | {"pipeline_parallel_size": self.stages}
        if not self.is_exact:  # A tie is between tokens that the mask allows, after penalties.
            settings["logprobs_mode"] = "processed_logprobs"
        if self.speculative and self.asynchronous:  # "ngram" would turn that off.
            itself = {"method": "draft_model", "model": self.model}
            settings["speculative_config"] = itself | {"num_speculative_tokens": 2}
        elif self.speculative:
            ngram = {"method": "ngram", "prompt_lookup_min": 1, "prompt_lookup_max": 3}
            settings["speculative_config"] = ngram | {"num_speculative_tokens": 3}
        return settings

    def fitted(self, sampling):
        """The sampling parameters, less those that cannot be compared in this set-up."""
        sampling = {"temperature": 0, **sampling}
        # A speculator's draws depend on what it drafted, and logprobs do not show a draw's ties.
        if self.speculative or not self.is_exact:
            sampling["temperature"] = 0
        refused = ("logit_bias", "top_k") if self.speculative else ()
        refused += () if self.is_exact else ("confidence",)  # It needs the usual `logprobs_mode`.
        return {key: value for key, value in sampling.items() if key not in refused}

    def plain_side(self, sampling):
        """The set-up that gives the right answer to such a request."""
        draws = sampling["temperature"] > 0
        # Each runner draws in its own way. A greedy answer is the same on all of them.
        runner = self.runner if draws else RUNNERS[0]
        # We force JSON in the answer's own layout, and under V1 we seed a draw by its position.
        kinds = {key for key in sampling if key.startswith("guided_")}
        needs_ours = not kinds <= STOCK_CONSTRAINTS.keys() or (draws and runner == "v1")
        side = "no jumps" if needs_ours else "stock"
        return Setup(side, runner, self.model, self.dtype, self.blocks)


@dataclass(frozen=True)
class Question:
    prompt: list[int]
    sampling: dict
    choice: int = 0


@dataclass
class Answer:
    tokens: list[int] = field(default_factory=list)
    # For each token, the logprobs of its candidates, if they were asked for.
    logprobs: list[dict[int, float]] = field(default_factory=list)
    ending: tuple = ()
    cached_tokens: int = 0


class Engine:
    """Steps an engine until it has answered. A subclass says how a question is put to it."""

    def __init__(self, llm):
        self.llm, self.scheduler = llm, scheduler_of(llm)
        self.questions, self.answers, self.preempted = {}, {}, set()
        self.steps = 0

    def answer(self, questions, aborts=None):
        """Start them together. `aborts` maps a number of steps to the one to abort after it."""
        ids = [str(len(self.questions) + n) for n in range(len(questions))]
        for id, question in zip(ids, questions, strict=True):
            self.questions[id], self.answers[id] = question, Answer()
            self.start(id)
        aborts, first_step = dict(aborts or {}), self.steps
        while self.llm.has_unfinished_requests():
            self.step()
            if index := aborts.pop(self.steps - first_step, None):
                self.llm.abort_request([ids[index]])
        return [self.answers[id] for id in ids]

    def send(self, id, tokens, params):
        from vllm.sampling_params import RequestOutputKind

        params.output_kind = RequestOutputKind.FINAL_ONLY
        self.llm.add_request(id, {"prompt_token_ids": tokens}, params)

    def step(self):
        outputs = self.llm.step()
        self.count_step()
        self.preempted |= {id for id, r in self.scheduler.requests.items() if r.num_preemptions}
        for output in outputs:
            answer, (new,) = self.answers[output.request_id], output.outputs
            answer.tokens += new.token_ids
            for candidates in new.logprobs or ():
                answer.logprobs.append({token: c.logprob for token, c in candidates.items()})
            answer.ending = new.finish_reason, new.stop_reason
            answer.cached_tokens = output.num_cached_tokens
            self.finish(output.request_id)


class Stock(Engine):
    def __init__(self, setup):
        from triton_stencil.engine.limits import make_room_for_bad_words

        make_room_for_bad_words()  # It only sets vLLM's environment variables.
        backend = {"structured_outputs_config": {"backend": "guidance"}}
        super().__init__(stock_engine(setup.settings() | backend))

    def start(self, id):
        from vllm.sampling_params import SamplingParams, StructuredOutputsParams

        fields = dict(self.questions[id].sampling)
        for ours, theirs in STOCK_CONSTRAINTS.items():
            if ours in fields:
                fields["structured_outputs"] = StructuredOutputsParams(**{theirs: fields.pop(ours)})
                fields.setdefault("max_tokens", None)
        self.send(id, self.questions[id].prompt, SamplingParams(**fields))

    def count_step(self):
        self.steps += bool(self.scheduler.running or self.scheduler.finished_req_ids)

    def finish(self, id):
        pass


class Stencil(Engine):
    def __init__(self, setup):
        super().__init__(stencil_engine(setup.settings(), jump_forward=setup.side == "fast"))
        assert self.scheduler.scheduler_config.async_scheduling == setup.asynchronous
        fix_prices(self.scheduler)

    def start(self, id, retraction=None):
        from triton_stencil.constraints.compile import plan_constraint
        from triton_stencil.engine.bad_words import BadWords
        from triton_stencil.engine.job import Job
        from triton_stencil.engine.params import sampling_params
        from triton_stencil.matching.plan import JsonStyle
        from triton_stencil.request.generation import parse_request

        question = self.questions[id]
        text = self.llm.tokenizer.decode(question.prompt)
        sampling = dict(question.sampling)
        inputs = {"text_input": text, "return_confidence": sampling.pop("confidence", False)}
        inputs["sampling_parameters"] = json.dumps(sampling)
        request = parse_request(inputs, "", JsonStyle())
        plan = request.spec and plan_constraint(request.spec.constraint, self.scheduler.vocabulary)
        words = BadWords.of(request.sampling.bad_words or [], self.llm.tokenizer)
        job = Job(request, text, plan, bad_words=words)
        params = sampling_params(job, question.choice, 0, retraction)
        self.send(id, question.prompt + self.answers[id].tokens, params)

    def count_step(self):
        self.steps = self.scheduler.counters.model_steps

    def finish(self, id):
        """An answer that is retracted goes on, as in the server."""
        from triton_stencil.engine.outputs import retracted

        answer = self.answers[id]
        if retraction := retracted(answer.tokens, answer.ending[1]):
            del answer.tokens[len(retraction.kept) :], answer.logprobs[len(retraction.kept) :]
            self.start(id, retraction)


@dataclass
class Run:
    """What the fast side did with one scenario."""

    # The questions that were put together, with their answers.
    batches: list[list[tuple[Question, Answer]]] = field(default_factory=list)
    counters: Counter = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)


def run_fast(setup, scenarios):
    if setup.stages > 1:
        os.environ[WORKERS] = json.dumps([setup.runner, setup.asynchronous])
        os.environ["VLLM_CPU_OMP_THREADS_BIND"] = "nobind"
    emulate_gpu_scheduling(setup.runner, setup.asynchronous)
    engine, rows = Stencil(setup), Counter()
    if setup.stages == 1:
        (model,) = engine.llm.apply_model(lambda model: model)
        model.logits_processor.register_forward_pre_hook(
            lambda _, inputs: rows.update(all_logits=len(inputs[1]))
        )

    def child(parent, token, find=Draft.child):
        found = find(parent, token)
        rows.update(forks_taken=bool(found) and found is not parent.children[0])
        return found

    Draft.child = child

    def totals():
        return Counter(dataclasses.asdict(engine.scheduler.counters)) + rows

    runs = {}
    for name, requests in scenarios.items():
        before = totals()
        runs[name] = run_scenario(engine, setup, name, requests)
        runs[name].counters = totals() - before
    return runs


def run_scenario(engine, setup, name, requests):
    run, aborts = Run(), ABORTS.get(name, {})
    engine.llm.reset_prefix_cache()
    engine.preempted.clear()

    def ask(questions):
        pairs = zip(questions, engine.answer(questions, aborts), strict=True)
        run.batches.append([pair for n, pair in enumerate(pairs) if n not in aborts.values()])
        return run.batches[-1]

    questions = [
        Question(engine.llm.tokenizer.encode(prompt), setup.fitted(sampling), choice)
        for prompt, sampling in requests
        for choice in range(sampling.get("n", 1))
    ]
    size = AT_ONCE.get(name, len(questions))
    for start in range(0, len(questions), size):
        answered = ask(questions[start : start + size])
        if name not in FOLLOWED_UP:
            continue
        again = ask([Question(q.prompt + a.tokens, setup.fitted(FOLLOW_UP)) for q, a in answered])
        for (question, _), (_, answer) in zip(answered, again, strict=True):
            crosses = BLOCK / 2 < len(question.prompt) < BLOCK
            if crosses and caches_answers(engine, setup) and answer.cached_tokens < BLOCK:
                run.problems.append("no generated token was read from the prefix cache")
    for _ in range(3):  # Steps in flight, and the news of what has finished.
        engine.step()
    if name == "preemption" and not engine.preempted:
        run.problems.append("nothing was preempted")
    if engine.scheduler.kv_cache_manager.usage or engine.scheduler.requests:
        run.problems.append("KV blocks or requests were left behind")
    return run


def caches_answers(engine, setup):
    from triton_stencil.compat.hooks import RELEASE

    # Before 0.36, vLLM by default keeps no recurrent state from past the prompt.
    forgets = setup.cache == "default" and engine.scheduler.has_mamba_layers and RELEASE < (0, 36)
    return setup.cache != "off" and not forgets


def record_plain(setup, batches):
    """Write each batch's answers, and the number of steps that they took, to its file."""
    emulate_gpu_scheduling(setup.runner, setup.asynchronous)
    engine = (Stock if setup.side == "stock" else Stencil)(setup)
    for path, questions in batches.items():
        if not setup.is_exact:
            questions = [replace(q, sampling=q.sampling | {"logprobs": RANKED}) for q in questions]
        engine.llm.reset_prefix_cache()
        first_step = engine.steps
        answers = [dataclasses.astuple(answer) for answer in engine.answer(questions)]
        path.write_bytes(pickle.dumps((answers, engine.steps - first_step)))


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def shares(setup, batch, records):
    """Split a batch by plain side. Yield each side, its record's file, and its part."""
    parts = defaultdict(list)
    for question, answer in batch:
        parts[setup.plain_side(question.sampling)].append((question, answer))
    for side, part in parts.items():
        asked = repr((VLLM, side, [question for question, _ in part]))
        yield side, records / hashlib.sha256(asked.encode()).hexdigest(), part


def record_what_is_missing(setup, runs, records):
    missing = defaultdict(dict)
    for batch in (batch for run in runs.values() for batch in run.batches):
        for side, path, part in shares(setup, batch, records):
            if not path.exists():
                missing[side][path] = [question for question, _ in part]
    for side, batches in missing.items():
        in_new_process(record_plain, side, batches)


@dataclass
class Comparison:
    """Of one scenario's answers with plain decoding's."""

    dtype: str
    problems: list[str]
    tokens_compared: int = 0
    logprob_error: float = 0.0
    # For each answer that left the plain one, how much lower plain decoding ranked its token.
    ties: list[float] = field(default_factory=list)

    def add(self, plain, fast, is_scored):
        pairs = list(zip(plain.tokens, fast.tokens, strict=False))
        same = next((n for n, (want, got) in enumerate(pairs) if want != got), len(pairs))
        self.tokens_compared += same
        for n, token in enumerate(fast.tokens[:same] if fast.logprobs else ()):
            figures = (RULED_OUT, RULED_OUT_UNQUOTED) if is_scored else ()
            # The first is the token that was sampled. A forced or replaced one has no logprobs.
            is_sampled = not is_scored or next(iter(fast.logprobs[n])) == token
            for key in (token, *figures) if is_sampled else ():
                want, got = plain.logprobs[n][key], fast.logprobs[n][key]
                self.logprob_error = max(self.logprob_error, round(abs(want - got), 5))
                if not math.isclose(want, got, abs_tol=TOLERANCE[self.dtype]):
                    self.problems.append(f"logprob of {key}: {got}, not {want}")
        if same < len(pairs) and self.dtype != "float32":
            ranked, (want, got) = plain.logprobs[same], pairs[same]
            self.ties.append(round(ranked[want] - ranked.get(got, -math.inf), 5))
            if not self.ties[-1] <= TOLERANCE[self.dtype]:
                self.problems.append(f"token {same}: {got} is {self.ties[-1]} below {want}")
        elif fast.tokens != plain.tokens:
            self.problems.append(f"tokens: {fast.tokens}, not {plain.tokens}")
        elif fast.ending != plain.ending:
            self.problems.append(f"ending: {fast.ending}, not {plain.ending}")


def judge(setup, run, records):
    comparison, plain_steps, sides = Comparison(setup.dtype, run.problems), 0, set()
    for batch in run.batches:
        longest = 0
        for side, path, part in shares(setup, batch, records):
            answers, steps = pickle.loads(path.read_bytes())
            longest = max(longest, steps)
            sides.add(side.side)
            for plain, (question, fast) in zip(answers, part, strict=True):
                has_logprobs = question.sampling.keys() & {"logprobs", "confidence"}
                if has_logprobs and len(fast.logprobs) != len(fast.tokens):
                    comparison.problems.append("not every token has a logprob")
                else:
                    comparison.add(Answer(*plain), fast, "confidence" in question.sampling)
        plain_steps += longest
    result = {"against": sorted(sides), "plain": plain_steps, "fast": run.counters["model_steps"]}
    result |= {name: run.counters[name] for name in ("tokens_jumped", "drafts_accepted")}
    result["forked"] = bool(run.counters["forks_taken"])
    return result | dataclasses.asdict(comparison)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runner", choices=["v1", "v2"])
    parser.add_argument("scheduling", choices=["sync", "async"])
    parser.add_argument("scenarios", nargs="*")
    parser.add_argument("--speculative", action="store_true")
    parser.add_argument("--cache", choices=CACHES, default="default", help="the prefix cache")
    parser.add_argument("--stages", type=int, default=1, help="of pipeline parallelism")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--random", metavar="FAMILY", help="make a small model of this model_type")
    # FlashAttention and FlashInfer refuse float32.
    parser.add_argument("--dtype", choices=TOLERANCE, default="bfloat16" if ON_GPU else "float32")
    parser.add_argument(
        "--records",
        type=Path,
        help="keep the plain answers in this folder, for other set-ups of the same code to reuse",
    )
    parser.add_argument(
        "--workloads", type=Path, help="run the structured ones of this file instead"
    )
    return parser.parse_intermixed_args()


def guided(sampling):
    """A workload's parameters, with its constraint spelled as the scenarios spell theirs."""
    constraint = sampling.pop("structured_outputs")
    return sampling | {f"guided_{kind}": source for kind, source in constraint.items()}


def set_up(given, records):
    model = records / given.random if given.random else given.model
    if given.random and not model.exists():
        random_model(model, given.random)
    # Each of a hybrid's two recurrent layers takes up to two blocks for a request.
    blocks = 17 if given.random in HYBRIDS else 7
    options = given.scheduling == "async", given.speculative, given.cache, given.stages
    return Setup("fast", given.runner, str(model), given.dtype, blocks, *options)


def chosen_scenarios(given):
    if given.workloads:
        workloads = read_workloads(given.workloads, ["structured"])
        return {w.id: [(chat(w.prompt), guided(w.parameters()))] for w in workloads}
    known = RANDOM_SCENARIOS if given.random else SCENARIOS
    return {name: known[name] for name in given.scenarios or known}


def main():
    given = parse_arguments()
    os.environ.update(ENGINE_DEFAULTS | os.environ)  # For the engines' processes.
    with tempfile.TemporaryDirectory() as scratch:
        records = given.records or Path(scratch)
        records.mkdir(parents=True, exist_ok=True)
        setup = set_up(given, records)
        runs = in_new_process(run_fast, setup, chosen_scenarios(given))
        record_what_is_missing(setup, runs, records)
        results = [{"scenario": name} | judge(setup, run, records) for name, run in runs.items()]
    totals = sum((run.counters for run in runs.values()), Counter())
    for line in [*results, totals]:
        print(json.dumps(line))
    return any(result["problems"] for result in results)


if __name__ == "__main__":
    sys.exit(main())
elif WORKERS in os.environ:
    emulate_gpu_scheduling(*json.loads(os.environ[WORKERS]))
