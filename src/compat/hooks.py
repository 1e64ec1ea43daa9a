"""The attributes of vLLM's front end that we overwrite or rely on, and the feature that needs each.

Python lets us set an attribute that vLLM no longer reads, so each is looked up before it is used.
"""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import vllm
from vllm.sampling_params import SamplingParams

from triton_stencil.errors import SetupError


@dataclass(frozen=True)
class Feature:
    """Something that we do to vLLM's front end."""

    purpose: str
    # Whether constraints depend on it. Otherwise only speed does.
    required: bool
    # Dotted paths, grouped by the releases that have them. One whole group must be present.
    hooks: tuple[tuple[str, ...], ...]

    def missing(self, llm: Any) -> str:
        """The hooks that this release lacks, in words; empty if the feature can work."""
        roots = SimpleNamespace(
            SamplingParams=SamplingParams,
            input_processor=input_processor(llm),
            renderer=getattr(llm, "renderer", None),
        )
        absent = [[path for path in group if not _has(roots, path)] for group in self.hooks]
        return " or ".join(map(", ".join, absent)) if all(absent) else ""

    def require(self, llm: Any) -> None:
        """Raises `SetupError`, which names the missing hooks."""
        if missing := self.missing(llm):
            raise SetupError(
                f"vLLM {vllm.__version__} has no {missing}, which Stencil needs for "
                f"{self.purpose}; use a release that Stencil supports"
            )


SKIP_VALIDATION = Feature(
    "taking over the validation of constraints",
    required=True,
    hooks=(
        ("input_processor._validate_structured_output",),  # 0.11 and 0.13
        ("input_processor.structured_outputs_config", "SamplingParams.verify"),  # 0.24 to 0.36
    ),
)
BAD_WORDS = Feature(
    "banning token sequences",
    required=True,
    hooks=(("SamplingParams._bad_words_token_ids", "SamplingParams.update_from_tokenizer"),),
)
LARGE_PROMPTS = Feature(
    "rendering large prompts in their own threads",
    required=False,
    hooks=(
        (
            "renderer.render_messages",
            "renderer.render_messages_async",
            "renderer.tokenize_prompts",
            "renderer.tokenize_prompts_async",
        ),
    ),
)
SKIP_COPYING = Feature(
    "skipping the deep copy of sampling parameters",
    required=False,
    hooks=(("SamplingParams.skip_clone",),),
)
FEATURES = (SKIP_VALIDATION, BAD_WORDS, LARGE_PROMPTS, SKIP_COPYING)


def check(llm: Any, log: Callable[[str], None]) -> None:
    """At load: raise `SetupError` for a required feature, and log each other one that is off."""
    for feature in FEATURES:
        if feature is LARGE_PROMPTS and not hasattr(llm, "renderer"):
            continue  # In 0.11 and 0.13 we render and tokenize in threads ourselves.
        if feature.required:
            feature.require(llm)
        elif missing := feature.missing(llm):
            log(f"{feature.purpose} is off: vLLM {vllm.__version__} has no {missing}")


def input_processor(llm: Any) -> Any:
    """What validates requests, or None. vLLM 0.11 calls it `processor`."""
    return getattr(llm, "input_processor", None) or getattr(llm, "processor", None)


def _has(roots: SimpleNamespace, path: str) -> bool:
    try:
        attrgetter(path)(roots)
    except AttributeError:
        return False
    return True
