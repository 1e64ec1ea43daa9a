"""Reads a model's folder: vLLM's engine arguments, our own under "stencil", and its adapters."""

import dataclasses
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError
from vllm.config import StructuredOutputsConfig
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.platforms import current_platform

from triton_stencil import compat, exact_json
from triton_stencil.compat.arguments import REPLACED, dropped_arguments, with_typed_configs
from triton_stencil.errors import InvalidRequest, SetupError
from triton_stencil.matching.plan import JsonStyle
from triton_stencil.protocol import KEY, SCHEDULER, DecodingSettings, DraftSource, extension_name
from triton_stencil.request.budget import BudgetFields
from triton_stencil.request.fields import (
    Boolean,
    Fields,
    Integer,
    Number,
    load_json,
    one_or_many,
    quoted,
    unknown_key,
)

ARGUMENT_TYPES: dict[str, Any] = {
    argument.name: argument.type for argument in dataclasses.fields(AsyncEngineArgs)
}
SIMPLE_TYPES = (bool, int, float, bool | None, int | None, float | None)


def _all_or_none(drafts: Any) -> Any:
    if isinstance(drafts, list):
        return drafts
    return tuple(DraftSource) if TypeAdapter(Boolean).validate_python(drafts) else ()


class OwnSettings(BudgetFields):
    """What model.json has under "stencil"."""

    add_descriptions: Boolean = True
    jump_forward: Boolean = True
    drafts: Annotated[tuple[DraftSource, ...], BeforeValidator(_all_or_none)] = tuple(DraftSource)
    masked_logits: Boolean = True
    max_requests: Annotated[Integer, Field(ge=1)] = 4096
    max_restarts: Annotated[Integer, Field(ge=0)] = 5
    drain_seconds: Annotated[Number, Field(ge=0)] = 15
    stream_pause_seconds: Annotated[Number, Field(ge=0)] = 0.25
    ignored_parameters: tuple[str, ...] = ()
    tool_call_parser: str | None = None
    chat_template: str | None = None


class StructuredOutputsOptions(Fields):
    """vLLM's `structured_outputs_config`. Stencil takes it over, so vLLM never checks it."""

    # Whatever else the installed release has.
    ignored: ClassVar[tuple[str, ...]] = tuple(
        option.name for option in dataclasses.fields(StructuredOutputsConfig)
    )
    disable_any_whitespace: Boolean = False
    disable_additional_properties: Boolean = False
    reasoning_parser: str = ""
    # These steer vLLM's own enforcement, and have no effect. Not every release has each.
    backend: str = "auto"
    disable_fallback: Boolean = False
    enable_in_reasoning: Boolean = False
    reasoning_parser_plugin: str = ""


@dataclass(frozen=True)
class Settings:
    own: OwnSettings
    engine: dict[str, Any]
    adapters: dict[str, str] = field(default_factory=dict)
    reports_vllm_metrics: bool = False
    # What the load should log about model.json.
    warnings: tuple[str, ...] = ()

    @classmethod
    def read(cls, folder: Path, reports_vllm_metrics: bool = False) -> "Settings":
        with _reading(folder / "model.json") as given:
            own = OwnSettings.parse(given.pop(KEY, None), f"model.json: {KEY}")
            given = {key: value for key, value in given.items() if value is not None}
            dropped = [key for key in given if key in dropped_arguments()]
            engine = {key: _typed(key, value) for key, value in given.items() if key not in dropped}
            if not engine.get("model"):
                raise ValueError('needs "model": a Hugging Face name or a folder')
            if engine.get("skip_tokenizer_init"):
                raise ValueError("skip_tokenizer_init: text needs the tokenizer; remove it")
            if own.tool_call_parser and not compat.chat.has_tool_parser(own.tool_call_parser):
                raise ValueError(f"{KEY}/tool_call_parser: vLLM has none of that name; fix it")
            if own.detects_loops and (problem := compat.frontend.obstacle_to_loop_detection()):
                raise ValueError(f"{KEY}/{problem}")
        adapters = {}
        if engine.get("enable_lora"):
            with _reading(folder / "multi_lora.json") as adapters:
                if not all(isinstance(path, str) for path in adapters.values()):
                    raise ValueError('must map names to folders: {"NAME": "FOLDER"}')
        reports = reports_vllm_metrics and not engine.get("disable_log_stats")
        warnings = (f"model.json: {key} is ignored, since vLLM has removed it" for key in dropped)
        return cls(own, engine, adapters, reports, tuple(warnings))

    @property
    def served_names(self) -> tuple[str, ...]:
        """What the model is called, as in vLLM's server. The first is its name in metrics."""
        return tuple(one_or_many(self.engine.get("served_model_name") or self.engine["model"]))

    @property
    def style(self) -> JsonStyle:
        """vLLM's server-wide JSON options, which here are defaults for each request."""
        options = self.engine.get("structured_outputs_config", {})
        return JsonStyle(
            disable_any_whitespace=options.get("disable_any_whitespace", False),
            disable_additional_properties=options.get("disable_additional_properties", False),
        )

    @property
    def reasoning_parser(self) -> str | None:
        options = self.engine.get("structured_outputs_config", {})
        return self.engine.get("reasoning_parser") or options.get("reasoning_parser") or None

    @property
    def devices(self) -> int:
        sizes = (self.engine.get(f"{way}_parallel_size", 1) for way in ("tensor", "pipeline"))
        return math.prod(sizes)

    def engine_arguments(self) -> Any:
        # Our stat logger turns vLLM's statistics on by itself. Its traces need them too.
        quiet: dict[str, Any] = {"disable_log_stats": not self.engine.get("otlp_traces_endpoint")}
        given = platform_defaults() | quiet | self.engine
        decoding = DecodingSettings(
            self.own.jump_forward,
            tuple(source.value for source in self.own.drafts),
            given.get("scheduler_cls"),
            self.own.masked_logits,
        )
        # Constraints and thoughts are ours to enforce.
        given.pop("structured_outputs_config", None)
        given.pop("reasoning_parser", None)
        given["scheduler_cls"] = SCHEDULER
        given["worker_extension_cls"] = extension_name(given.get("worker_extension_cls"))
        given["additional_config"] = {
            **given.get("additional_config", {}),
            KEY: dataclasses.asdict(decoding),
        }
        return with_typed_configs(AsyncEngineArgs(**given))


def platform_defaults() -> dict[str, Any]:
    # On a CPU, compiling the model takes minutes and needs a C++ compiler.
    return {"enforce_eager": True} if current_platform.is_cpu() else {}


@contextmanager
def _reading(path: Path) -> Iterator[dict[str, Any]]:
    """The file's object. What is wrong with it, here or in the block, becomes a `SetupError`."""
    try:
        data = path.read_bytes()
        content = exact_json.rounded(load_json(data.decode(json.detect_encoding(data))))
        if not isinstance(content, dict):
            raise ValueError("must hold a JSON object")
        yield content
    except InvalidRequest as error:
        raise SetupError(str(error)) from None
    except UnicodeError:
        raise SetupError(f"{path.name}: is not Unicode text; save it as UTF-8") from None
    except (OSError, ValueError) as error:
        raise SetupError(f"{path.name}: {error}") from None


def _typed(key: str, value: Any) -> Any:
    """vLLM would take "false" for true, and fail on "8" far from the cause."""
    if key not in ARGUMENT_TYPES:
        raise ValueError(_why_unknown(key))
    if key == "structured_outputs_config":
        options = StructuredOutputsOptions.parse(value, f"model.json: {key}")
        return options.model_dump(exclude_unset=True)
    if ARGUMENT_TYPES[key] not in SIMPLE_TYPES and key != "served_model_name":
        return value
    try:
        return TypeAdapter(ARGUMENT_TYPES[key]).validate_python(value)
    except ValidationError as error:
        raise ValueError(f"{key}: {error.errors()[0]['msg']}, not {quoted(value)}") from None


def _why_unknown(key: str) -> str:
    if key in OwnSettings.model_fields:
        return f'{key}: is a setting of Stencil; move it to "{KEY}": {{"{key}": ...}}'
    if key in REPLACED:
        return f"{key}: vLLM has removed it; use {REPLACED[key]}"
    return unknown_key(key, [KEY, *ARGUMENT_TYPES, *OwnSettings.model_fields])
