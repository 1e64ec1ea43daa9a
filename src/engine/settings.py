"""Reads `model.json`: vLLM's engine arguments, and a few of our own under "stencil"."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.platforms import current_platform

from triton_stencil.constraints.types import JsonStyle
from triton_stencil.decoding.protocol import KEY, DecodingSettings
from triton_stencil.decoding.worker import extension_name
from triton_stencil.errors import InvalidRequest, SetupError
from triton_stencil.request.fields import Boolean, Fields, Integer, load_json, unknown_key

SCHEDULER = "triton_stencil.decoding.scheduler.build"


class OwnSettings(Fields):
    jump_forward: Boolean = True
    drafts: Boolean = True
    max_requests: Annotated[Integer, Field(ge=1)] = 4096


@dataclass(frozen=True)
class Settings:
    own: OwnSettings
    engine: dict[str, Any]

    @classmethod
    def read(cls, model_directory: Path) -> "Settings":
        try:
            engine = load_json((model_directory / "model.json").read_text(encoding="utf-8"))
            if not isinstance(engine, dict):
                raise ValueError('must hold an object, such as {"model": "NAME_OR_FOLDER"}')
            own = OwnSettings.parse(engine.pop(KEY, None), f"model.json: {KEY}")
            known = [KEY, *(field.name for field in dataclasses.fields(AsyncEngineArgs))]
            for key in engine.keys() - known:
                raise ValueError(unknown_key(key, known))
            if not engine.get("model"):
                raise ValueError('needs "model": a Hugging Face name or a folder')
        except InvalidRequest as error:
            raise SetupError(str(error)) from None
        except (OSError, ValueError) as error:
            raise SetupError(f"model.json: {error}") from None
        return cls(own, {key: value for key, value in engine.items() if value is not None})

    @property
    def style(self) -> JsonStyle:
        """vLLM's server-wide JSON options, which here are defaults for each request."""
        options = self.engine.get("structured_outputs_config", {})
        return JsonStyle(
            disable_any_whitespace=options.get("disable_any_whitespace", False),
            disable_additional_properties=options.get("disable_additional_properties", False),
        )

    def engine_arguments(self) -> Any:
        given = platform_defaults() | self.engine
        decoding = DecodingSettings(
            self.own.jump_forward, self.own.drafts, given.get("scheduler_cls")
        )
        given.pop("structured_outputs_config", None)
        given["scheduler_cls"] = SCHEDULER
        given["worker_extension_cls"] = extension_name(given.get("worker_extension_cls"))
        given["additional_config"] = {
            **given.get("additional_config", {}),
            KEY: dataclasses.asdict(decoding),
        }
        return AsyncEngineArgs(**given)


def platform_defaults() -> dict[str, Any]:
    # On a CPU, compiling the model takes minutes and needs a C++ compiler.
    return {"enforce_eager": True} if current_platform.is_cpu() else {}
