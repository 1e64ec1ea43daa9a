"""Carries requests from Triton's thread to the engine's event loop."""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from triton_stencil.backend.log import log_failure
from triton_stencil.backend.metrics import Metrics
from triton_stencil.backend.outbox import Outbox
from triton_stencil.backend.reply import Reply, send_error
from triton_stencil.backend.tensors import read_inputs
from triton_stencil.engine.engine import Engine
from triton_stencil.engine.settings import Settings
from triton_stencil.engine.tally import Tally
from triton_stencil.errors import StencilError, Unavailable
from triton_stencil.request.generation import parse_request

METRICS_SECONDS = 0.5


class Service:
    def __init__(self, settings: Settings, model: str, version: str) -> None:
        self._settings = settings
        self._tally = Tally()
        self._engine = Engine(settings, self._tally)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="stencil-loop", daemon=True).start()
        self._on_loop(self._engine.start()).result()
        self._lock = threading.Lock()
        self._running: dict[Reply, Future[None]] = {}
        self._choices = 0
        self._outbox = Outbox(self._forget)
        self._metrics = Metrics(self._tally, model, version)
        self._closing = threading.Event()
        self._publisher = threading.Thread(target=self._publish, name="stencil-metrics")
        self._publisher.start()

    def submit(self, triton_request: Any) -> None:
        """Never raises: that would fail every request of Triton's batch."""
        sender = triton_request.get_response_sender()
        try:
            inputs, parameters = read_inputs(triton_request), triton_request.parameters()
            request = parse_request(inputs, parameters, self._settings.style)
            self._admit(Reply(sender, request, self._outbox.announce))
        except Exception as error:
            refusal = _for_client(error)
            self._tally.add("requests", constraint="unknown", outcome=refusal.code)
            try:
                send_error(sender, refusal)
            except Exception as failure:
                log_failure(failure)

    def _admit(self, reply: Reply) -> None:
        with self._lock:
            if self._choices + reply.request.sampling.n > self._settings.own.max_requests:
                raise Unavailable("the server has all the requests it can hold; retry later")
            self._choices += reply.request.sampling.n
            self._outbox.open(reply)
            self._running[reply] = self._on_loop(self._generate(reply))

    async def _generate(self, reply: Reply) -> None:
        try:
            await self._engine.generate(reply.request, reply.emit)
        except Exception as error:
            reply.fail(_for_client(error))

    def _forget(self, reply: Reply) -> None:
        with self._lock:
            self._choices -= reply.request.sampling.n
            generation = self._running.pop(reply)
        if reply.error:
            generation.cancel()
        stated = reply.request.stated
        self._tally.add(
            "requests",
            constraint=stated.constraint.kind if stated else "none",
            outcome=reply.error.code if reply.error else "OK",
        )

    def _publish(self) -> None:
        while not self._closing.wait(METRICS_SECONDS):
            with suppress(Exception):  # A dead engine has nothing to add; requests report it.
                self._on_loop(self._engine.collect_counters()).result(timeout=5)
            self._metrics.publish()

    def close(self) -> None:
        self._closing.set()
        self._outbox.fail_all(Unavailable("the model is being unloaded"))
        self._outbox.close()
        self._publisher.join()
        self._metrics.close()
        self._on_loop(self._engine.stop()).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _on_loop(self, work: Coroutine[Any, Any, None]) -> Future[None]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)


def _for_client(error: Exception) -> StencilError:
    return error if isinstance(error, StencilError) else log_failure(error)
