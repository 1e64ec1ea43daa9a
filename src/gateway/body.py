"""Sorts the keys of a request body: read here, passed to the backend, refused, or ignored."""

import re
from collections.abc import AsyncGenerator, Collection
from typing import Any, ClassVar

from pydantic import model_validator

from triton_stencil.errors import InvalidRequest
from triton_stencil.gateway.backend import Backend
from triton_stencil.gateway.exchange import Exchange
from triton_stencil.request.fields import Boolean, Fields, nearest_key, quoted, unknown_key
from triton_stencil.request.sampling import MAX_SALT_CHARACTERS, SamplingFields
from triton_stencil.request.unsupported import UNSUPPORTED, Unsupported, refusal

Json = dict[str, Any]
Events = AsyncGenerator[Json, None]

MAX_KEYS = 256
# Labels and hints. They are listed only to spare them the search for a near miss, or its verdict.
LABELS = frozenset(
    {
        *("user", "metadata", "safety_identifier", "service_tier", "session_id", "speed"),
        *("store", "prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"),
        *("max_tool_calls", "prediction", "stream_interval", "verbosity", "mode"),
    }
)
# However a key with one of these is spelt, its sender expects a constraint.
CONSTRAINT_WORDS = re.compile(
    r"guided|structur|grammar|regex|ebnf|gbnf|constrain|schema(?!.?version)|response.?(format|mime)",
    re.IGNORECASE,
)
GIVEN_TWICE = "'{}' is given twice with different values; keep one"


def refuse_near_miss(key: str, known: Collection[str]) -> None:
    """An unknown key is another server's label or hint, unless it looks like one that matters."""
    if nearest_key(key, known):
        raise ValueError(unknown_key(key, known))
    if CONSTRAINT_WORDS.search(key[:MAX_KEYS]):
        raise ValueError(f"unknown key {quoted(key)}; send a constraint as structured_outputs")


def _few_keys(value: Any) -> Json:
    if not isinstance(value, dict):
        raise ValueError("must be a JSON object")
    if len(value) > MAX_KEYS:
        raise ValueError(f"has {len(value):,} keys; the limit is {MAX_KEYS}")
    return {key: item for key, item in value.items() if item is not None}


class Options(Fields):
    """An object in a body that the gateway reads itself. It ignores labels as the body does."""

    @model_validator(mode="before")
    @classmethod
    def _without_labels(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        for key in _few_keys(value).keys() - cls.model_fields.keys() - {*cls.ignored}:
            refuse_near_miss(key, cls.model_fields)
        return {key: item for key, item in value.items() if key in cls.model_fields}


class Body(Fields):
    """What every endpoint that reaches a model takes."""

    # The keys that go to the backend as sampling parameters, and other names for them.
    passes_on: ClassVar[Collection[str]] = ()
    renamed: ClassVar[dict[str, str]] = {}
    unsupported: ClassVar[Unsupported] = {}
    # The start of a place that the backend names in an error, and the client's name for it.
    places: ClassVar[dict[str, str]] = {}

    # Without one, the only model.
    model: str = ""
    request_id: str = ""
    passed_on: Json
    # The client's key for each entry of `passed_on`.
    sent_as: dict[str, str]

    @classmethod
    def read(cls, value: Any) -> "Body":
        """Raises `InvalidRequest`."""
        try:
            return cls.parse(_few_keys(value), "")
        except ValueError as error:
            raise InvalidRequest(f"body: {error}") from None

    @model_validator(mode="before")
    @classmethod
    def _sort_keys(cls, value: Any) -> Any:
        own: Json = {"passed_on": {}, "sent_as": {}}
        known = cls.model_fields.keys() - own.keys()
        for key, item in _few_keys(value).items():
            if key in known:
                own[key] = item
            elif key in cls.unsupported:
                if problem := refusal(key, item, cls.unsupported):
                    raise ValueError(problem)
            elif (name := cls.renamed.get(key, key)) in cls.passes_on:
                _pass_on(own, key, name, item)
            elif key not in LABELS and key not in SamplingFields.model_fields:
                refuse_near_miss(key, [*known, *cls.passes_on, *cls.renamed, *cls.unsupported])
        # OpenAI's name for the requests that are to share a cache.
        if (cache_key := value.get("prompt_cache_key")) and value.get("cache_salt") in (None, ""):
            if not isinstance(cache_key, str) or len(cache_key) > MAX_SALT_CHARACTERS:
                raise ValueError(
                    f"'prompt_cache_key' must be a string of up to {MAX_SALT_CHARACTERS} characters"
                )
            own["passed_on"]["cache_salt"] = cache_key
        return own

    @property
    def streams(self) -> bool:
        return False

    def events(self, backend: Backend, exchange: Exchange) -> Events:
        """A stream's events, or the one whole answer. Raises `InvalidRequest`."""
        raise NotImplementedError

    def parameters(self, **more: Any) -> Json:
        given = {key: value for key, value in more.items() if value is not None}
        for name, value in given.items():
            if self.passed_on.get(name, value) != value:
                raise InvalidRequest(GIVEN_TWICE.format(name))
        return self.passed_on | given

    def own_place(self, place: str) -> str:
        """A place that the backend has named, as the client would name it."""
        place = place.removeprefix("sampling_parameters/")
        for theirs, own in {"sampling_parameters": "body", **self.sent_as, **self.places}.items():
            if f"{place}/".startswith(f"{theirs}/"):
                return own + place.removeprefix(theirs)
        return place


def _pass_on(own: Json, key: str, name: str, item: Any) -> None:
    earlier = own["passed_on"].get(name, item)
    # Some clients add the newer spelling to a default in the older. The lower limit honours both.
    if name == "max_tokens" and type(item) is type(earlier) is int:
        if earlier < item:
            return
    elif earlier != item:
        raise ValueError(GIVEN_TWICE.format(name))
    own["passed_on"][name], own["sent_as"][name] = item, key


class StreamOptions(Options):
    """OpenAI's `stream_options`, with vLLM's addition."""

    ignored: ClassVar[tuple[str, ...]] = ("include_obfuscation",)
    include_usage: Boolean = False
    continuous_usage_stats: Boolean = False


class GenerationBody(Body):
    """What every generation endpoint takes."""

    passes_on: ClassVar[Collection[str]] = SamplingFields.model_fields.keys()
    renamed: ClassVar[dict[str, str]] = dict.fromkeys(
        ("max_completion_tokens", "max_output_tokens"), "max_tokens"
    )
    # With the keys of each endpoint, which the others would otherwise ignore.
    unsupported: ClassVar[Unsupported] = {
        **UNSUPPORTED,
        **dict.fromkeys(("input", "instructions", "prompt", "reasoning", "text"), ("", {})),
        **dict.fromkeys(("echo", "return_prompt_text", "return_token_ids"), (False,)),
        "best_of": (1,),
        "include": ([],),
        "top_logprobs": (0,),
        "truncation": ("disabled",),
    }

    stream: Boolean = False
    stream_options: StreamOptions = StreamOptions()
    include_reasoning: Boolean = True
    return_tokens_as_token_ids: Boolean = False
    return_confidence: Boolean = False

    @property
    def streams(self) -> bool:
        return self.stream

    def inputs(self, **parameters: Any) -> Json:
        given = self.parameters(**parameters)
        return {
            "sampling_parameters": given,
            "stream": self.stream,
            "exclude_input_in_output": True,
            "return_logprobs": "logprobs" in given or None,
            "return_confidence": self.return_confidence or None,
        }
