"""One request's responses: gathered on the event loop, sent from a thread, ended exactly once."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from triton_stencil.engine.delta import Delta
from triton_stencil.errors import StencilError
from triton_stencil.request.generation import GenerationRequest

# Triton learns that an HTTP client has gone only by writing to it, so a stream that has nothing
# to say, such as one whose answer waits for the final check, gets an empty response this often.
KEEP_ALIVE_SECONDS = 1.0


class Sender(Protocol):
    """Where one request's responses go. Each method may block or raise."""

    def send(self, request: GenerationRequest, choices: Sequence[Delta], final: bool) -> None: ...

    def send_error(self, error: StencilError) -> None:
        """Send `error` as the final response."""

    def is_cancelled(self) -> bool: ...


class Reply:
    """Buffers a request's output until the `Outbox` thread sends it.

    Any thread may call `emit` and `fail`. The first error, or the last choice's end, ends the
    reply, and later calls are ignored. Only the outbox thread calls `send`, `abandon` and
    `is_cancelled`. `on_news` tells it, under this reply's lock, that there is something to send.
    """

    def __init__(
        self, sender: Sender, request: GenerationRequest, on_news: Callable[["Reply"], None]
    ) -> None:
        self.request = request
        self.error: StencilError | None = None
        # Dropped after the final response: Triton cannot unload a model while a sender exists.
        self._sender: Sender | None = sender
        self._on_news = on_news
        self._lock = threading.Lock()
        self._choices = [Delta() for _ in range(request.sampling.n)]
        self._unfinished = request.sampling.n
        self._queued = False  # Whether the outbox already knows that there is news.
        self._begun = self._abandoned = False
        # No keep-alive before the first delta: a refusal sets the HTTP status only if it is first.
        self._keep_alive_at = math.inf

    @property
    def ended(self) -> bool:
        return self.error is not None or not self._unfinished

    @property
    def is_urgent(self) -> bool:
        """Whether the next response is the first or the last, which are never delayed."""
        return self.ended or not self._begun

    def emit(self, choice: int, delta: Delta) -> None:
        """Add to the next response. An empty delta sends nothing, but starts the keep-alives."""
        with self._lock:
            if not self.ended:
                self._choices[choice].extend(delta)
                self._unfinished -= delta.finish_reason is not None
                has_news = delta.finish_reason is not None or delta != delta.emptied()
                if self.request.stream and (has_news or self._keep_alive_at == math.inf):
                    self._keep_alive_at = time.monotonic() + KEEP_ALIVE_SECONDS
                if (self.request.stream and has_news) or self.ended:
                    self._announce()

    def keep_alive(self) -> None:
        with self._lock:
            if not self.ended and time.monotonic() >= self._keep_alive_at:
                self._keep_alive_at = time.monotonic() + KEEP_ALIVE_SECONDS
                self._announce()

    def fail(self, error: StencilError) -> None:
        with self._lock:
            if not self.ended:
                self.error = error
                self._announce()

    def _announce(self) -> None:
        if self.ended or not self._queued:
            self._queued = True
            self._on_news(self)

    def send(self) -> bool:
        """Send what there is, and return whether that was the final response. Blocks."""
        with self._lock:
            choices, self._choices = self._choices, [c.emptied() for c in self._choices]
            error, final, self._queued = self.error, self.ended, False
            self._begun = True
        assert self._sender is not None, "the final response has been sent"
        if error:
            self._sender.send_error(error)
        else:
            if self.request.is_raw_stream:
                # NVIDIA's OpenAI frontend garbles a tool call if one chunk holds several of its
                # JSON members, so send a response for each.
                *earlier, choices[0] = choices[0].cut_after_quotes()
                for part in earlier:
                    self._sender.send(self.request, [part], final=False)
            self._sender.send(self.request, choices, final)
        if final:
            self._sender = None
        return final

    def abandon(self, error: StencilError) -> bool:
        """After `send` has raised, queue `error` as the final response.

        Return True if it was that very response that failed, so that nothing more can be done.
        """
        with self._lock:
            if self._abandoned:
                self._sender = None
                return True
            self.error, self._abandoned = error, True
            self._announce()
        return False

    def is_cancelled(self) -> bool:
        """Ask Triton whether the client has gone. Blocks."""
        return self._sender is not None and self._sender.is_cancelled()
