"""The thread that makes the blocking calls for replies: sending, and polling for cancellation."""

import queue
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress

from triton_stencil.backend.faults import Faults
from triton_stencil.backend.reply import Reply
from triton_stencil.errors import Cancelled, StencilError

# Each poll is a round trip to Triton, so a sweep takes a few of the requests that are due.
POLL_SECONDS = 0.3
SWEEP_SECONDS = 0.05
POLLS_PER_SWEEP = 32
# A response costs Triton far more than a token costs us, so with more requests open each stream's
# responses are spaced further apart. The first and the last never wait.
PACE_SECONDS = 0.005


class Outbox:
    """Sends every open `Reply`'s responses from one thread, which keeps them in order.

    `on_end` is called on that thread, exactly once for each reply, after its final response.
    """

    def __init__(
        self, on_end: Callable[[Reply], None], faults: Faults, longest_pause: float
    ) -> None:
        self._faults = faults
        self._longest_pause = longest_pause
        self._on_end = on_end
        self._news: queue.SimpleQueue[Reply | None] = queue.SimpleQueue()
        # Streams whose news can wait for the next flush. Adding one does not wake the thread.
        self._paused: deque[Reply] = deque()
        self._next_flush = 0.0
        self._lock = threading.Lock()
        # Replies that await their final response, ordered by when each is next polled.
        self._open: OrderedDict[Reply, float] = OrderedDict()
        self._thread = threading.Thread(target=self._run, name="stencil-outbox", daemon=True)
        self._thread.start()

    def open(self, reply: Reply) -> None:
        """Take charge of a new reply, or put off an open one's next poll."""
        with self._lock:
            self._open[reply] = time.monotonic() + POLL_SECONDS
            self._open.move_to_end(reply)

    def announce(self, reply: Reply) -> None:
        """Note that a reply has something to send. Never blocks."""
        if reply.is_urgent or time.monotonic() >= self._next_flush:
            self._news.put(reply)
        else:
            self._paused.append(reply)

    def fail_all(self, error: StencilError) -> None:
        with self._lock:
            replies = list(self._open)
        for reply in replies:
            reply.fail(error)

    def close(self) -> None:
        """Return once every reply that has ended has been sent."""
        self._news.put(None)
        self._thread.join()

    def _run(self) -> None:
        next_sweep = time.monotonic()
        while True:
            now = time.monotonic()
            pausing = self._paused or now < self._next_flush
            deadline = min(next_sweep, self._next_flush) if pausing else next_sweep
            with suppress(queue.Empty):
                reply = self._news.get(timeout=max(0, deadline - now))
                if reply is None:
                    self._send_last_errors()
                    return
                if reply.is_urgent:
                    self._send(reply)
                else:
                    self._paused.append(reply)
            if self._paused and time.monotonic() >= self._next_flush:
                self._flush()
            if time.monotonic() >= next_sweep:
                self._sweep()
                next_sweep = time.monotonic() + SWEEP_SECONDS

    def _send_last_errors(self) -> None:
        """A send that fails during `close` queues its error behind the signal to stop."""
        while not self._news.empty():
            if reply := self._news.get():
                self._send(reply)

    def _flush(self) -> None:
        for _ in range(len(self._paused)):
            self._send(self._paused.popleft())
        pause = min(self._longest_pause, PACE_SECONDS * (len(self._open) - 1))
        self._next_flush = time.monotonic() + pause

    def _send(self, reply: Reply) -> None:
        if reply not in self._open:  # It was queued twice, and its final response has gone.
            return
        try:
            final = reply.send()
        except Exception as error:
            final = reply.abandon(self._faults.for_client(error, reply.request.id))
        if final:
            with self._lock:
                del self._open[reply]
            self._on_end(reply)

    def _sweep(self) -> None:
        """Poll the replies that are due for cancellation, and keep silent streams alive."""
        for _ in range(min(POLLS_PER_SWEEP, len(self._open))):
            with self._lock:
                reply, due = next(iter(self._open.items()))
            if time.monotonic() < due:
                return
            self.open(reply)
            try:
                if reply.is_cancelled():
                    reply.fail(Cancelled("the request was cancelled"))
                reply.keep_alive()
            except Exception as error:
                reply.fail(self._faults.for_client(error, reply.request.id))
