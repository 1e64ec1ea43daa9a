"""Runs one case: clients in a closed loop, and the engine's own loop between them."""

import gc
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from replay.cases import ALL, Case, Result
from replay.prompts import Prompt, Prompts
from replay.recordings import CHAT, Recording
from replay.scripts import Script, as_text
from replay.sides import Side

# vLLM's loop sleeps this long after a pass that had requests and started no step.
IDLE_SECONDS = 0.001


@dataclass
class Exchange:
    prompt: Prompt
    request: Any
    script: Script
    is_constrained: bool
    tokens: list[int] = field(default_factory=list)
    steps: int = 0
    sent_at: float = 0.0
    # For each output, when it came and how many tokens had come by then.
    arrivals: list[tuple[float, int]] = field(default_factory=list)


def run_case(
    engine, side: Side, case: Case, tasks: dict[str, list[Recording]], profiler=None
) -> Result:
    executor = engine.start_case(side, case.costs)
    clock, vocabulary = executor.clock, engine.jobs.vocabulary
    words = [
        n for n, text in enumerate(vocabulary.tokens) if text[:1] == b" " and text[1:].isalpha()
    ]
    prompts = Prompts(words, case.prompt_tokens, case.shared_padding)

    def exchanges(recordings: list[Recording]) -> Iterator[Exchange]:
        for prompt in prompts.cycle(recordings):
            script = Script(as_text(prompt.tokens), as_text(prompt.recording.answer_token_ids))
            executor.worker.scripts.add(script)
            request = engine.request(prompt.recording, prompt.tokens)
            yield Exchange(prompt, request, script, request.use_structured_output)

    chatting = case.load // 2 if case.mixed else 0
    clients = case.load - chatting
    rows, warm_up = _rows_of(case, tasks)
    unseen_chats, warm_up_chats = _split(tasks[CHAT], case.warm_up_rows)
    # Even a task of one-step answers has to show the plug-in some plain steps to fit its costs on.
    _serve(engine.core, [next(exchanges(warm_up_chats))], 1)
    first = list(itertools.islice(exchanges(warm_up), max(len(warm_up), clients)))
    _serve(engine.core, first, clients, exchanges(warm_up_chats), chatting)

    count = max(min(case.rows, len(rows)), clients * case.rounds)
    asked = list(itertools.islice(exchanges(rows), count))
    gc.collect()
    gc.freeze()  # Or the scheduler would be charged for walking over the waiting requests.
    clock.python.profiler = profiler
    started, before = clock.now(), executor.totals()
    chats, at_full_load = _serve(engine.core, asked, clients, exchanges(unseen_chats), chatting)
    full = at_full_load.since(before)
    return Result(
        requests=len(asked),
        repeats=sum(one.prompt.is_repeat for one in asked),
        unconstrained=sum(bool(e.prompt.recording.plan) and not e.is_constrained for e in asked),
        wrong_answers=sum(as_text(one.tokens) != one.script.answer for one in asked)
        + sum(not chat.script.answer.startswith(as_text(chat.tokens)) for chat in chats),
        latency_ms=1e3 * fmean(one.arrivals[-1][0] - one.sent_at for one in asked),
        answer_tokens=fmean(len(one.script.answer) for one in asked),
        request_steps=fmean(one.steps for one in asked),
        seconds=max(one.arrivals[-1][0] for one in asked) - started,
        model_steps=executor.totals().since(before).steps,
        python_ms=1e3 * full.python_seconds / full.steps,
        step_rows=full.rows / full.steps,
        step_tokens=full.tokens / full.steps,
        chat_token_ms=_token_ms(chats),
    )


def _rows_of(case: Case, tasks: dict[str, list[Recording]]):
    """Those to measure, and those to warm up on. `ALL` takes a row of each task in turn."""
    names = [name for name in tasks if name != CHAT] if case.task == ALL else [case.task]
    unseen, warm_up = zip(*(_split(tasks[name], case.warm_up_rows) for name in names), strict=True)
    return _in_turn(unseen), _in_turn(warm_up)


def _in_turn(lists) -> list[Recording]:
    return [row for rows in itertools.zip_longest(*lists) for row in rows if row]


def _split(recordings: list[Recording], warm_up_rows: int):
    count = max(1, min(warm_up_rows, len(recordings) // 2))
    return recordings[:-count], recordings[-count:]


def _serve(core, asked: list[Exchange], clients: int, chats=None, chatting=0):
    """Answer all of `asked`, while other clients chat.

    Returns the chats, of which the last are cut short, and the totals when the load began to fall.
    """
    clock, at_full_load = core.model_executor.clock, None
    queue, unanswered = iter(asked), len(asked)
    open_: dict[str, tuple[Exchange, Iterator[Exchange]]] = {}
    begun_chats = []

    def send(source):
        if exchange := next(source, None):
            if source is chats:
                begun_chats.append(exchange)
            open_[exchange.request.request_id] = exchange, source
            exchange.sent_at = clock.now()
            with clock.python.running():
                core.add_request(exchange.request)

    for source in [chats] * chatting + [queue] * clients:
        send(source)
    while unanswered:
        if not _has_work(core):
            raise RuntimeError("the engine would sleep with requests unanswered")
        outputs, now = _one_pass(core, clock)
        for output in outputs:
            exchange, source = open_[output.request_id]
            exchange.tokens += output.new_token_ids
            exchange.arrivals.append((now, len(exchange.tokens)))
            exchange.steps = exchange.script.steps
            if output.finished:
                del open_[output.request_id]
                unanswered -= source is queue
                send(source)
        if at_full_load is None and unanswered < clients:
            at_full_load = core.model_executor.totals()
    core.abort_requests(list(open_))
    while _has_work(core):
        _one_pass(core, clock)
    return begun_chats, at_full_load


def _has_work(core) -> bool:
    return core.scheduler.has_requests() or bool(core.batch_queue)


def _one_pass(core, clock) -> tuple[list, float]:
    """What `EngineCoreProc` does between reads of its input. Returns the outputs and their time."""
    with clock.python.running():
        outputs, executed = core.step_fn()
        now = clock.now()
        core.post_step(executed)
        if not executed and core.scheduler.has_requests():
            clock.sleep(IDLE_SECONDS)
    return outputs[0].outputs if outputs and 0 in outputs else [], now


def _token_ms(chats: list[Exchange]) -> float | None:
    """The time for a token, from each chat's first output to its last."""
    spans = [(chat.arrivals[0], chat.arrivals[-1]) for chat in chats if chat.arrivals]
    tokens = sum(last[1] - first[1] for first, last in spans)
    return 1e3 * sum(last[0] - first[0] for first, last in spans) / tokens if tokens else None
