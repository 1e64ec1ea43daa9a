"""The thread that makes the blocking calls for replies: sending, and polling for cancellation."""

import queue
import threading
import time
from collections import OrderedDict
from collections.abc import Callable

from triton_stencil.backend.log import log_failure
from triton_stencil.backend.reply import Reply
from triton_stencil.errors import Cancelled, StencilError

# Each poll is a round trip to Triton, so a sweep takes a few requests in turn.
POLL_SECONDS = 0.05
POLLS_PER_SWEEP = 32
# A response costs Triton far more than a token costs us, so with more requests open each stream's
# responses are spaced further apart. The first and the last never wait.
PACE_SECONDS = 0.005


class Outbox:
    def __init__(self, on_end: Callable[[Reply], None], longest_pause: float) -> None:
        self._longest_pause = longest_pause
        self._on_end = on_end
        self._news: queue.SimpleQueue[Reply | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._open: OrderedDict[Reply, None] = OrderedDict()
        self._thread = threading.Thread(target=self._run, name="stencil-outbox", daemon=True)
        self._thread.start()

    def open(self, reply: Reply) -> None:
        with self._lock:
            self._open[reply] = None

    def announce(self, reply: Reply) -> None:
        self._news.put(reply)

    def fail_all(self, error: StencilError) -> None:
        with self._lock:
            replies = list(self._open)
        for reply in replies:
            reply.fail(error)

    def close(self) -> None:
        """Return once all that was announced has been sent."""
        self._news.put(None)
        self._thread.join()

    def _run(self) -> None:
        next_sweep = next_flush = time.monotonic()
        paused: list[Reply] = []
        while True:
            deadline = min(next_sweep, next_flush) if paused else next_sweep
            try:
                reply = self._news.get(timeout=max(0, deadline - time.monotonic()))
            except queue.Empty:
                pass
            else:
                if reply is None:
                    return
                if reply.is_urgent:
                    self._send(reply)
                else:
                    paused.append(reply)
            if paused and time.monotonic() >= next_flush:
                while paused:
                    self._send(paused.pop())
                pause = min(self._longest_pause, PACE_SECONDS * (len(self._open) - 1))
                next_flush = time.monotonic() + pause
            if time.monotonic() >= next_sweep:
                self._sweep()
                next_sweep = time.monotonic() + POLL_SECONDS

    def _send(self, reply: Reply) -> None:
        if reply not in self._open:  # It ended while it was paused.
            return
        try:
            final = reply.send()
        except Exception as error:
            final = reply.abandon(log_failure(error))
        if final:
            with self._lock:
                del self._open[reply]
            self._on_end(reply)

    def _sweep(self) -> None:
        for _ in range(min(POLLS_PER_SWEEP, len(self._open))):
            with self._lock:
                reply = next(iter(self._open))
                self._open.move_to_end(reply)
            try:
                if reply.is_cancelled():
                    reply.fail(Cancelled("the request was cancelled"))
            except Exception as error:
                reply.fail(log_failure(error))
