import asyncio

import pytest

from triton_stencil.gateway.catalog import Catalog, Route
from triton_stencil.gateway.errors import ApiError


class Models(dict):
    """Triton's models, each with its served names, or None while its engine is down."""

    async def our_models(self):
        return list(self)

    async def describe(self, model):
        if self[model] is None:
            raise ApiError("UNAVAILABLE", "down")
        return {"names": self[model], "adapters": ["tuned"] if model == "a" else []}


def found(catalog, name):
    try:
        return asyncio.run(catalog.find(name))
    except ApiError as error:
        return error.code


def test_each_name_leads_to_one_model():
    catalog = Catalog(Models(a=["org/m:8b", "b", "shared"], b=["shared"]))
    assert found(catalog, "org/m:8b") == catalog.guess("org/m:8b") == Route("a", "", "org/m:8b")
    assert found(catalog, "b") == Route("b")
    assert found(catalog, "tuned")[:2] == found(catalog, "a:tuned")[:2] == ("a", "tuned")
    assert (found(catalog, "shared"), found(catalog, "other")) == ("INVALID_ARG", "NOT_FOUND")
    listed = [card["id"] for card in asyncio.run(catalog.cards())]
    assert listed == ["org/m:8b", "a", "a:tuned", "tuned", "b"]
    with pytest.raises(ApiError, match="model: is missing"):
        asyncio.run(catalog.only_model())


def test_a_model_whose_engine_is_down_is_not_called_unknown():
    models = Models(a=None)
    catalog = Catalog(models)
    assert found(catalog, "name") == "UNAVAILABLE"
    for names in (["name"], None):
        models["a"] = names
        assert found(catalog, "name").model == "a"
