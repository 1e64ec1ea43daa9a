"""Carries requests from Triton's thread to the engine's event loop."""

import asyncio
import gc
import json
import re
import threading
import time
from collections.abc import Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import uvloop

from triton_stencil.backend import shutdown
from triton_stencil.backend.faults import Faults
from triton_stencil.backend.instance import Instance
from triton_stencil.backend.log import log_error, log_warning
from triton_stencil.backend.metrics import Metrics
from triton_stencil.backend.outbox import Outbox
from triton_stencil.backend.reply import Reply
from triton_stencil.backend.sender import TritonSender
from triton_stencil.backend.tensors import read_inputs, read_text
from triton_stencil.engine.engine import Engine
from triton_stencil.engine.settings import Settings
from triton_stencil.engine.tally import Tally
from triton_stencil.errors import InvalidRequest, NotFound, SetupError, StencilError, Unavailable
from triton_stencil.request.generation import FIELD_NAMES, parse_request
from triton_stencil.request.size import THREADS, is_large

HOUSEKEEPING_SECONDS = 0.5
SHUTTING_DOWN = "the server is shutting down; retry elsewhere"


class Service:
    """One loaded model instance.

    Triton's thread calls `submit`, which parses a request and hands it to the event loop. The
    `Outbox` thread sends the responses. A housekeeping thread publishes metrics and watches for
    shutdown.
    """

    def __init__(self, instance: Instance, settings: Settings) -> None:
        if instance.gpu is not None and settings.devices > 1:
            raise SetupError("config.pbtxt: a model on several GPUs needs KIND_MODEL, not KIND_GPU")
        self._instance = instance
        self._settings = settings
        self._tally = Tally()
        self._faults = Faults(self._tally, log_error)
        self._engine = Engine(settings, self._tally, log_warning)  # It forks, so before any thread.
        self._loop = uvloop.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="stencil-loop", daemon=True).start()
        self._on_loop(self._engine.start()).result()
        self._lock = threading.Lock()
        self._running: dict[Reply, Future[None]] = {}
        self._choices = 0
        self._parsers = ThreadPoolExecutor(THREADS, "stencil-parser")
        self._outbox = Outbox(self._forget, self._faults, settings.own.stream_pause_seconds)
        self._engine.supervisor.on_death = self._outbox.fail_all
        self._metrics = Metrics(
            self._tally,
            instance,
            self._engine.supervisor.llm.model_config.max_model_len,
            settings.reports_vllm_metrics,
            model_name=settings.served_names[0],
        )
        gc.freeze()  # Garbage collections then skip the objects that vLLM has loaded.
        self._garbage = self._draining = False
        self._closing = threading.Event()
        self._housekeeper = threading.Thread(
            target=self._keep_house, name="stencil-housekeeping", daemon=True
        )
        self._housekeeper.start()

    def is_ready(self) -> bool:
        try:
            self._require_ready()
        except Unavailable:
            return False
        return True

    def _require_ready(self) -> None:
        if self._draining or self._closing.is_set():
            raise Unavailable(SHUTTING_DOWN)
        self._engine.supervisor.llm  # noqa: B018  It raises while the engine is down.

    def submit(self, triton_request: Any) -> None:
        """Start on a request. Never raises, since that would fail Triton's whole batch."""
        sender = TritonSender(triton_request)
        with self._refusing(sender):
            inputs, parameters = read_inputs(triton_request), read_text(triton_request.parameters)
            if is_large([inputs, parameters]):  # Parsing it here would delay every other request.
                self._parsers.submit(self._parse_and_admit, sender, inputs, parameters)
            else:
                self._parse_and_admit(sender, inputs, parameters)

    def _parse_and_admit(
        self, sender: TritonSender, inputs: dict[str, Any], parameters: str
    ) -> None:
        with self._refusing(sender):
            self._require_ready()
            if inputs.get("health_check"):
                sender.send_text(json.dumps(self._engine.describe()))
                return
            if (
                name := inputs.get("served_model_name")
            ) and name not in self._settings.served_names:
                raise NotFound("served_model_name: there is no such model here")
            style, ignored = self._settings.style, self._settings.own.ignored_parameters
            request = parse_request(inputs, parameters, style, ignored, sender.request_id)
            if request.stream and not self._instance.decoupled:
                raise InvalidRequest("stream: this model is not decoupled; leave it out")
            self._admit(Reply(sender, request, self._outbox.announce))

    @contextmanager
    def _refusing(self, sender: TritonSender) -> Iterator[None]:
        """An error in the block becomes the request's final response."""
        try:
            yield
        except Exception as error:
            refusal = self._faults.for_client(error, sender.request_id)
            self._count("unknown", refusal)
            self._garbage = True
            try:
                sender.send_error(refusal)
            except Exception as failure:
                self._faults.for_client(failure, sender.request_id)

    def _admit(self, reply: Reply) -> None:
        with self._lock:
            if self._choices + reply.request.sampling.n > self._settings.own.max_requests:
                raise Unavailable("the server has all the requests it can hold; retry later")
            self._choices += reply.request.sampling.n
            self._outbox.open(reply)
            self._running[reply] = self._on_loop(self._run(reply))

    async def _run(self, reply: Reply) -> None:
        try:
            await self._engine.run(reply.request, reply.emit)
        except BaseException as error:  # A Rust panic in llguidance is not an `Exception`.
            # `_forget` cancels the generation of a reply that has ended. That is no fault.
            if not (reply.ended and isinstance(error, asyncio.CancelledError)):
                reply.fail(self._faults.for_client(error, reply.request.id))

    def _forget(self, reply: Reply) -> None:
        with self._lock:
            self._choices -= reply.request.sampling.n
            generation = self._running.pop(reply)
        if reply.error:
            generation.cancel()
        self._count(reply.request.constraint_kind, reply.error)

    def _count(self, kind: str, error: StencilError | None) -> None:
        self._tally.add(
            "stencil:requests_total", constraint=kind, outcome=error.code if error else "OK"
        )
        if isinstance(error, InvalidRequest):
            # A message starts with its place, such as "parameters/seed". Take the innermost field.
            place = re.split("[/ ]", str(error).partition(":")[0])
            cause = next((name for name in reversed(place[:2]) if name in FIELD_NAMES), "other")
            self._tally.add("stencil:refusals_total", cause=cause)

    def _keep_house(self) -> None:
        in_service = time.monotonic()
        while not self._closing.wait(HOUSEKEEPING_SECONDS):
            self._draining = shutdown.was_announced()
            with suppress(Exception):  # A dead engine has nothing to add; requests report it.
                self._on_loop(self._engine.supervisor.collect_counters()).result(timeout=2)
            self._metrics.publish()
            if self._garbage and not self._running:
                # An exception's frames can keep a request in a cycle, and Triton unloads a model
                # only when the last of its requests is gone.
                self._garbage = False
                gc.collect()
            if not (self._running and (self._draining or shutdown.is_admitted())):
                in_service = time.monotonic()
            elif time.monotonic() - in_service > self._settings.own.drain_seconds:
                self._outbox.fail_all(Unavailable(SHUTTING_DOWN))

    def close(self) -> None:
        self._closing.set()
        self._parsers.shutdown()
        self._outbox.fail_all(Unavailable("the model is being unloaded"))
        self._outbox.close()
        self._housekeeper.join(5)  # Triton does not answer a call that crosses its unload.
        self._metrics.close()
        self._on_loop(self._engine.stop()).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _on_loop(self, work: Coroutine[Any, Any, None]) -> Future[None]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)
