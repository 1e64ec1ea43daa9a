"""The model under test: the settings that every server gets, and its chat template."""

from typing import Any

from transformers import AutoTokenizer

from triton_stencil import compat
from triton_stencil.bench.servers import PRODUCT
from triton_stencil.bench.workloads import Body
from triton_stencil.chat.family import tool_parser_for
from triton_stencil.engine.settings import platform_defaults
from triton_stencil.errors import SetupError

# vLLM's default on a CPU is 128, and the prefix cache holds only whole blocks.
CPU_BLOCK_SIZE = 32


class Model:
    """Raises `SetupError` if the tokenizer does not load."""

    def __init__(self, name: str, engine: dict[str, Any]) -> None:
        defaults: dict[str, Any] = {"model": name, "enable_prefix_caching": True}
        if compat.lookup.find("vllm.platforms:current_platform").is_cpu():
            defaults["block_size"] = CPU_BLOCK_SIZE
        self.engine: dict[str, Any] = platform_defaults() | defaults | engine
        self.own_settings: dict[str, Any] = self.engine.get(PRODUCT) or {}
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(self.engine["model"])
        except (OSError, ValueError) as error:
            raise SetupError(f"cannot load {self.engine['model']}: {error}") from None
        self._template = self.own_settings.get("chat_template")

    def peer_settings(self, has_tools: bool) -> dict[str, Any]:
        """With the flags that make vLLM's server render and enforce a chat as Stencil does."""
        flags: dict[str, Any] = {"chat_template": self._template} if self._template else {}
        if has_tools:
            found = tool_parser_for(str(self._template or self._tokenizer.chat_template))
            parser = self.own_settings.get("tool_call_parser") or found or "hermes"
            flags |= {"enable_auto_tool_choice": True, "tool_call_parser": parser}
            # Otherwise it enforces the arguments only of a tool that is marked `strict`.
            if compat.lookup.find("vllm.tool_parsers.tool_strict_level:ToolStrictLevel"):
                flags["tool_strict_level"] = "parameter"
        return self.engine | flags

    def render(self, body: Body) -> str:
        if not (self._template or self._tokenizer.chat_template):
            return "\n".join(str(message["content"]) for message in body["messages"])
        options = {"tools": body.get("tools"), "chat_template": self._template, "tokenize": False}
        apply = self._tokenizer.apply_chat_template
        return str(apply(body["messages"], add_generation_prompt=True, **options))
