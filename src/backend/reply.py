"""One request's responses: gathered on the event loop, sent from a thread, ended exactly once."""

import math
import threading
import time
from collections.abc import Callable
from typing import Any

import triton_python_backend_utils as pb_utils

from triton_stencil.backend.tensors import as_tensor, build_outputs
from triton_stencil.engine.delta import Delta
from triton_stencil.errors import StencilError
from triton_stencil.request.generation import GenerationRequest

# Triton learns that an HTTP client has gone only by writing to it, so a stream that has nothing
# to say, such as one whose answer waits for the final check, gets an empty response this often.
KEEP_ALIVE_SECONDS = 1.0


class Reply:
    def __init__(
        self, sender: Any, request: GenerationRequest, on_news: Callable[["Reply"], None]
    ) -> None:
        self.request = request
        self.error: StencilError | None = None
        self._sender = sender
        self._on_news = on_news
        self._lock = threading.Lock()
        self._choices = [Delta() for _ in range(request.sampling.n)]
        self._unfinished = request.sampling.n
        self._queued = False
        self._begun = self._abandoned = False
        # Not before the first delta: a refusal must come first, to set the HTTP status.
        self._keep_alive_at = math.inf

    @property
    def ended(self) -> bool:
        return self.error is not None or not self._unfinished

    @property
    def is_urgent(self) -> bool:
        return self.ended or not self._begun

    def emit(self, choice: int, delta: Delta) -> None:
        """Until sent, deltas merge into one response. An empty one only starts the keep-alives."""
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
        if error:
            send_error(self._sender, error)
        else:
            if self.request.is_raw_stream:
                # NVIDIA's OpenAI frontend garbles a tool call that comes several members at a time.
                *earlier, choices[0] = choices[0].cut_after_quotes()
                for part in earlier:
                    self._respond([part], 0)
            self._respond(choices, pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL if final else 0)
        if final:
            self._sender = None  # It keeps the model loaded.
        return final

    def _respond(self, choices: list[Delta], flags: int) -> None:
        outputs = build_outputs(self.request, choices)
        self._sender.send(pb_utils.InferenceResponse(output_tensors=outputs), flags)

    def abandon(self, error: StencilError) -> bool:
        """After `send` has raised: end with `error`, or return True if even that has failed."""
        with self._lock:
            if self._abandoned:
                return True
            self.error, self._abandoned = error, True
            self._announce()
        return False

    def is_cancelled(self) -> bool:
        """Blocks. Not to be called after the final response."""
        return bool(self._sender.is_cancelled())


def send_text(sender: Any, text: str) -> None:
    response = pb_utils.InferenceResponse([as_tensor("text_output", [text.encode()])])
    sender.send(response, pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)


def send_error(sender: Any, error: StencilError) -> None:
    message = error.for_client().encode(errors="backslashreplace").decode()
    failure = pb_utils.TritonError(message, getattr(pb_utils.TritonError, error.code))
    response = pb_utils.InferenceResponse(error=failure)
    sender.send(response, pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
