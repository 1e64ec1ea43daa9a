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


class Outbox:
    def __init__(self, on_end: Callable[[Reply], None]) -> None:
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
        next_sweep = time.monotonic()
        while True:
            try:
                reply = self._news.get(timeout=max(0, next_sweep - time.monotonic()))
            except queue.Empty:
                pass
            else:
                if reply is None:
                    return
                self._send(reply)
            if time.monotonic() >= next_sweep:
                self._sweep()
                next_sweep = time.monotonic() + POLL_SECONDS

    def _send(self, reply: Reply) -> None:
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
