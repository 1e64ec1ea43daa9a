"""The id that follows a request through the gateway, Triton, the engine and their logs."""

import uuid
from urllib.parse import quote

MAX_ID_CHARACTERS = 200
# W3C Trace Context. Request parameters of the same names carry them through Triton.
TRACE_HEADERS = ("traceparent", "tracestate")
# With "%", so that an id that is already printable stays as it is.
_KEPT = "%+/:=@,"


def printable_id(given: str | bytes) -> str:
    """A client's id, percent-encoded so that it is one word in a header or a log, or a new one."""
    data = given if isinstance(given, bytes) else given.encode(errors="replace")
    return quote(data[:MAX_ID_CHARACTERS], _KEPT)[:MAX_ID_CHARACTERS] or uuid.uuid4().hex
