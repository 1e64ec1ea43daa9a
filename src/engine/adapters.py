"""The LoRA adapters of `multi_lora.json`."""

from typing import Any

from vllm.lora.request import LoRARequest

from triton_stencil.errors import InvalidRequest, SetupError
from triton_stencil.request.fields import quoted


class Adapters:
    """Maps each name that a request may give in `lora_name` to vLLM's `LoRARequest`."""

    def __init__(self, paths: dict[str, str]) -> None:
        numbered = enumerate(paths.items(), 1)
        self._by_name = {name: LoRARequest(name, number, path) for number, (name, path) in numbered}

    @property
    def names(self) -> list[str]:
        return list(self._by_name)

    def find(self, name: str | None) -> Any:
        if name is not None and name not in self._by_name:
            known = ", ".join(self._by_name) or "none: set enable_lora and add multi_lora.json"
            raise InvalidRequest(f"lora_name: {quoted(name)} is not an adapter; there are {known}")
        return self._by_name.get(name or "")

    async def load_each(self, llm: Any) -> None:
        """Raise `SetupError` for a broken adapter now. Its first request would kill the engine."""
        for adapter in self._by_name.values():
            try:
                await llm.add_lora(adapter)
            except Exception as error:
                raise SetupError(f"multi_lora.json: '{adapter.lora_name}': {error}") from None
