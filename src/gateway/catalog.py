"""The names that clients may give as `model`, and what each stands for in Triton."""

import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from triton_stencil.gateway.client import NO_SUCH_MODEL, Client
from triton_stencil.gateway.errors import ApiError

# A LoRA adapter is also the model "NAME:ADAPTER".
ADAPTER_MARK = ":"


class Route(NamedTuple):
    """Where a request goes."""

    model: str  # Triton's name.
    adapter: str = ""
    # The model checks that it still has this name, since it may have been loaded anew.
    served_name: str | None = None


class Catalog:
    """Remembers what Triton's models last said of themselves."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._created = int(time.time())
        self._described: dict[str, dict[str, Any]] = {}
        self._routes: dict[str, list[Route]] = {}
        # Why a model has not said what its names are.
        self._unknown: ApiError | None = None

    async def refresh(self) -> None:
        described, unknown = {}, None
        for model in await self._client.our_models():
            try:
                described[model] = await self._client.describe(model)
            except ApiError as error:  # While its engine is down a model cannot tell.
                described[model] = self._described.get(model, {})
                unknown = unknown if described[model] else error
        routes = defaultdict(list)
        for model, facts in described.items():
            for name, route in dict(_names(model, facts)).items():
                if name == model or name not in described:  # Triton's own names come first.
                    routes[name].append(route)
        self._described, self._routes, self._unknown = described, dict(routes), unknown

    def guess(self, name: str) -> Route:
        """Without asking Triton. A name that is not known yet is taken for one of its own."""
        if len(routes := self._routes.get(name, [])) == 1:
            return routes[0]
        model, _, adapter = name.partition(ADAPTER_MARK)
        return Route(model, adapter)

    async def find(self, name: str) -> Route:
        await self.refresh()
        if not (routes := self._routes.get(name)):
            raise self._unknown or ApiError("NOT_FOUND", NO_SUCH_MODEL)
        if len(routes) > 1:
            models = " and ".join(route.model for route in routes)
            raise ApiError("INVALID_ARG", f"model: {models} answer to that name; use Triton's")
        return routes[0]

    async def only_model(self) -> str:
        """The name for a request that gives none."""
        await self.refresh()
        if len(self._described) != 1:
            raise ApiError("INVALID_ARG", "model: is missing; /v1/models lists the names")
        return next(iter(self._routes))

    async def cards(self) -> list[dict[str, Any]]:
        """The entries of /v1/models."""
        await self.refresh()
        return [
            self._card(name, *routes) for name, routes in self._routes.items() if len(routes) == 1
        ]

    def _card(self, name: str, route: Route) -> dict[str, Any]:
        facts = self._described[route.model]
        return {
            "id": name,
            "object": "model",
            "created": self._created,
            "owned_by": "stencil",
            "root": facts.get("root"),
            "parent": facts["names"][0] if route.adapter else None,
            "max_model_len": facts.get("max_model_len"),
        }


def _names(model: str, facts: dict[str, Any]) -> Iterator[tuple[str, Route]]:
    """The served names are first, since tools such as `vllm bench serve` take the first listed."""
    for name in facts.get("names", ()):
        yield name, Route(model, served_name=name)
    yield model, Route(model)
    for adapter in facts.get("adapters", ()):
        yield f"{model}{ADAPTER_MARK}{adapter}", Route(model, adapter)
        if adapter not in (model, *facts["names"]):
            yield adapter, Route(model, adapter, facts["names"][0])
