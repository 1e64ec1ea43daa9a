"""Sorts the keys of a request body: read here, passed to the backend, or refused by name."""

from typing import Any, ClassVar

from pydantic import model_validator

from triton_stencil.errors import InvalidRequest
from triton_stencil.request.fields import Boolean, Fields, unknown_key
from triton_stencil.request.sampling import MAX_SALT_CHARACTERS, SamplingFields

# They label a request for its sender or a cache, and do not bear on the answer.
LABELS = (
    *("user", "metadata", "safety_identifier", "service_tier"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"),
)
# Features that the gateway lacks, with the values that ask for nothing.
UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "store": (False,),
    "previous_response_id": (),
    "conversation": (),
    "background": (False,),
    # Clients that store nothing ask for it to send thoughts back. Ours go back as plain text.
    "include": ([], ["reasoning.encrypted_content"]),
    "context_management": ([],),
    "moderation": (),
    "truncation": ("disabled",),
    "max_tool_calls": (),
    "audio": (),
    "modalities": (["text"],),
    "prediction": (),
    "web_search_options": (),
    "functions": (),
    "function_call": (),
    "verbosity": ("medium",),
    "best_of": (1,),
    "suffix": ("",),
}
GIVEN_TWICE = "'{}' is given twice with different values; keep one"


class StreamOptions(Fields):
    """OpenAI's `stream_options`."""

    include_usage: Boolean = False
    include_obfuscation: Boolean = False


class Body(Fields):
    """What every generation endpoint takes."""

    renamed: ClassVar[dict[str, str]] = {}
    unsupported: ClassVar[dict[str, tuple[Any, ...]]] = UNSUPPORTED

    model: str
    stream: Boolean = False
    stream_options: StreamOptions = StreamOptions()
    # The backend's own keys, as they were sent.
    passed_on: dict[str, Any]

    @model_validator(mode="before")
    @classmethod
    def _sort_keys(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            raise ValueError("must be a JSON object")
        own: dict[str, Any] = {"passed_on": {}}
        known = cls.model_fields.keys() - {"passed_on"}
        for key, item in value.items():
            if item is None or key in LABELS or item in cls.unsupported.get(key, ()):
                continue
            if key in cls.unsupported:
                raise ValueError(f"'{key}' is not supported by this server; leave it out")
            if key in known:
                own[key] = item
            elif (name := cls.renamed.get(key, key)) not in SamplingFields.model_fields:
                raise ValueError(unknown_key(key, [*known, *SamplingFields.model_fields]))
            elif own["passed_on"].setdefault(name, item) != item:
                raise ValueError(GIVEN_TWICE.format(name))
        # OpenAI's name for the requests that are to share a cache.
        if (cache_key := value.get("prompt_cache_key")) and value.get("cache_salt") in (None, ""):
            if not isinstance(cache_key, str) or len(cache_key) > MAX_SALT_CHARACTERS:
                raise ValueError(
                    f"'prompt_cache_key' must be a string of up to {MAX_SALT_CHARACTERS} characters"
                )
            own["passed_on"]["cache_salt"] = cache_key
        return own

    def inputs(self, **parameters: Any) -> dict[str, Any]:
        given = {key: value for key, value in parameters.items() if value is not None}
        for name, value in given.items():
            if self.passed_on.get(name, value) != value:
                raise InvalidRequest(f"body: {GIVEN_TWICE.format(name)}")
        return {
            "sampling_parameters": self.passed_on | given,
            "stream": self.stream,
            "exclude_input_in_output": True,
            "return_logprobs": "logprobs" in given,
        }
