"""Sends one request's responses through Triton."""

from collections.abc import Sequence
from typing import Any

import triton_python_backend_utils as pb_utils

from triton_stencil.backend.tensors import as_tensor, build_outputs, read_text
from triton_stencil.engine.delta import Delta
from triton_stencil.errors import StencilError
from triton_stencil.request.generation import GenerationRequest
from triton_stencil.request.identity import printable_id


class TritonSender:
    """The `Sender` of a real request. Each method blocks on a round trip to Triton."""

    def __init__(self, triton_request: Any) -> None:
        self._sender = triton_request.get_response_sender()
        self.request_id = printable_id(read_text(triton_request.request_id))

    def send(self, request: GenerationRequest, choices: Sequence[Delta], final: bool) -> None:
        self._respond(final, output_tensors=build_outputs(request, choices))

    def send_text(self, text: str) -> None:
        """Send a final response that has only `text_output`."""
        self._respond(True, output_tensors=[as_tensor("text_output", [text.encode()])])

    def send_error(self, error: StencilError) -> None:
        message = error.for_client().encode(errors="backslashreplace").decode()
        code = getattr(pb_utils.TritonError, error.code)
        self._respond(True, error=pb_utils.TritonError(message, code))

    def is_cancelled(self) -> bool:
        return bool(self._sender.is_cancelled())

    def _respond(self, final: bool, **content: Any) -> None:
        flags = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL if final else 0
        self._sender.send(pb_utils.InferenceResponse(**content), flags)
