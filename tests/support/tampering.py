"""Changes a real vLLM engine as a later release might. It runs in a process of its own."""

import asyncio
import contextlib
import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from unittest.mock import DEFAULT, patch

from support import engines
from support.schemas import PERSON, PERSON_PROMPT
from support.server import SETTINGS

SMALL = SETTINGS | {"max_model_len": 256, "max_num_seqs": 32, "max_num_batched_tokens": 256}
_llm = None


@contextlib.contextmanager
def own_process():
    """Gives a function that calls one of this module's there."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def start(runner):
    global _llm
    engines.emulate_gpu_scheduling(runner, asynchronous=True)
    _llm = engines.stencil_engine(SMALL | {"async_scheduling": True})
    engines.fix_prices(_core().scheduler)


def _core():
    return _llm.engine_core.engine_core


def _runner():
    return _core().model_executor.driver_worker.worker.model_runner


def obstacles():
    from triton_stencil.plugin import survey

    return survey.obstacles(_core())


@contextlib.contextmanager
def _without(owner, name):
    """Take the name from the object, and from each of vLLM's classes behind it."""
    classes = (owner if isinstance(owner, type) else type(owner)).__mro__
    with contextlib.ExitStack() as undo:
        for holder in (owner, *classes):
            if holder is not owner and holder.__module__.startswith("triton_stencil"):
                continue
            if name in (fields := vars(holder).get("__dataclass_fields__", {})):
                undo.enter_context(patch.dict(fields))
                del fields[name]
            if name in vars(holder):
                undo.callback(setattr, holder, name, vars(holder)[name])
                delattr(holder, name)
        yield


def obstacles_without_each_hook():
    """For each hook of this engine: its feature, its name, and the obstacles while it is gone."""
    from triton_stencil.compat import hooks
    from triton_stencil.plugin import runners, survey

    owners = survey.owners(_core()) | runners.owners(_runner(), runners.version_of(_runner()))
    owners["Scheduler"] = _core().scheduler
    found = []
    # The survey would otherwise make a new request, which has all its attributes.
    with patch.object(survey, "_blank_request", lambda: owners["Request"]):
        for row in hooks.TABLE:
            if row.owner in owners and row.is_expected:
                for name in row.names.split():
                    with _without(owners[row.owner], name):
                        found.append((row.feature, f"{row.owner}.{name}", obstacles()))
    return found


def obstacles_with_an_unknown(part):
    runner = _runner()
    if part == "backend":
        group = runner.attn_groups[0][0]
        with patch.object(group, "backend", type("NewBackend", (group.backend,), {})):
            return obstacles()
    changed = runner if part == "runner" else runner.get_model().model.layers[-1].self_attn
    with patch.object(type(changed), "__module__", "vllm.models.new"):
        return obstacles()


def answers(broken=None):
    """Two requests side by side: each one's tokens and stop reason, and the drafts accepted.

    `broken` names a method that raises for the first request, from its second call on.
    """
    from vllm.sampling_params import RequestOutputKind, SamplingParams

    from triton_stencil.compat.lookup import find
    from triton_stencil.constraints.compile import plan_constraint
    from triton_stencil.constraints.types import Constraint
    from triton_stencil.drafts.memory import Memory
    from triton_stencil.protocol import DraftSource
    from triton_stencil.structured import sampling_fields

    scheduler = _core().scheduler
    scheduler.memory = Memory(scheduler.vocabulary, scheduler.vocabulary.size, list(DraftSource))
    plan = plan_constraint(Constraint("json", json.dumps(PERSON)), scheduler.vocabulary)
    for id in "ab":
        kind = RequestOutputKind.FINAL_ONLY
        fields = sampling_fields(plan, None) | {"temperature": 0, "max_tokens": None}
        _llm.add_request(id, PERSON_PROMPT, SamplingParams(**fields, output_kind=kind))
    before, done = scheduler.counters.drafts_accepted, {}
    with contextlib.ExitStack() as stack:
        if broken:
            owner, name = broken.rsplit(".", 1)
            stack.enter_context(_raising_for_one(find(f"triton_stencil.{owner}"), name))
        while _llm.has_unfinished_requests():
            done |= {output.request_id: output.outputs[0] for output in _llm.step()}
    results = [(list(done[id].token_ids), done[id].stop_reason) for id in "ab"]
    return results, scheduler.counters.drafts_accepted - before


def answers_with_a_grammar_that_does_not_start():
    from triton_stencil.plugin import router

    with patch.object(router, "Matcher", wraps=router.Matcher) as matcher:
        matcher.side_effect = [ZeroDivisionError, DEFAULT]
        return answers()


def _raising_for_one(owner, name):
    method, calls = getattr(owner, name), []

    def raising(self, *arguments):
        result = method(self, *arguments)
        if not calls or self is calls[0]:
            calls.append(self)
            if len(calls) >= 2:
                raise ZeroDivisionError
        return result

    return patch.object(owner, name, raising)


class Saboteur:
    """A worker extension. Importing it spoils the requests that `SABOTAGE` names."""


def _sabotage(kind):
    from vllm.v1.worker.gpu_model_runner import GPUModelRunner

    update_states = GPUModelRunner._update_states

    def spoil(runner, step):
        for data in step.scheduled_new_reqs:
            is_probe = data.req_id.startswith("stencil-probe")
            # Not the prefill too: a request that is in the wrong block throughout is unharmed.
            if data.num_computed_tokens and is_probe == (kind == "probes"):
                if kind == "crash":
                    raise ZeroDivisionError
                data.block_ids = tuple([0] * len(ids) for ids in data.block_ids)
        return update_states(runner, step)

    GPUModelRunner._update_states = spoil


def load_as_a_new_release(sabotage):
    """What the load logs of its features, and what the engine then answers."""
    from triton_stencil.launch.triton import ENGINE_DEFAULTS

    os.environ |= ENGINE_DEFAULTS | {"SABOTAGE": sabotage, "VLLM_USE_V2_MODEL_RUNNER": "0"}
    # The worker then runs in the engine core's process, which saves starting one more.
    os.environ |= {"VLLM_WORKER_MULTIPROC_METHOD": "spawn", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    from triton_stencil.compat import hooks
    from triton_stencil.engine import features, self_test
    from triton_stencil.engine.settings import OwnSettings, Settings
    from triton_stencil.engine.supervisor import Supervisor
    from triton_stencil.engine.tally import Tally

    hooks.LAST_TESTED = hooks.OLDEST
    settings = SMALL | {"dtype": "bfloat16", "worker_extension_cls": f"{__name__}.Saboteur"}
    supervisor = Supervisor(Settings(OwnSettings(), settings), Tally(), print)

    async def load():
        await supervisor.start()
        try:
            return (await self_test.answer(supervisor.llm, logprobs=False)).text
        finally:
            await supervisor.stop()

    with patch.object(features.logger, "info") as info:
        text = asyncio.run(load())
    return [call.args[0] % call.args[1:] for call in info.call_args_list], text


if os.environ.get("SABOTAGE"):
    _sabotage(os.environ["SABOTAGE"])
