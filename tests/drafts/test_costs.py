"""The cost model, on steps whose times come from a known formula."""

import random

import pytest

from triton_stencil.drafts.costs import FREE_TOKENS, CostModel, Load

GPU = Load(step=7e-3, dense_tokens=3e-5, rows=5e-6, sent=3e-5, context=4e-5, wide=2e-3, waited=1e-3)
CPU = Load(step=50e-3, tokens=4e-3, rows=1e-3, sent=2e-4, context=1e-3)


def seconds(cost, load):
    return sum(each * amount for each, amount in zip(cost, load, strict=True))


def some_load(rng):
    running, probes = rng.choice([1, 2, 16]), rng.choice([0, 0, 3, 20])
    more = rng.choice([0, 0, 0, 5, 40, 600])
    rows = running + probes
    tokens, context = rows + more, rows * rng.uniform(0.1, 2)
    dense, waited = max(0, tokens - FREE_TOKENS), rng.random() < 0.5
    load = Load(1, tokens, dense, rows, sent=probes + bool(more), context=context, pairs=context)
    return load._replace(probes=probes, probe_tokens=probes, wide=bool(more), waited=waited)


def fitted(cost, seed, model=None, steps=600):
    rng, model = random.Random(seed), model or CostModel()
    for _ in range(steps):
        load = some_load(rng)
        stall = 200 if rng.random() < 0.02 else 1
        model.observe(load, load.wide, seconds(cost, load) * rng.gauss(1, 0.05) * stall, 1e-4)
    return model


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("cost", [GPU, CPU], ids=["gpu", "cpu"])
def test_the_fit_predicts_unseen_steps_despite_noise_and_stalls(cost, seed):
    model, rng = fitted(cost, seed), random.Random(-1)
    for load in (some_load(rng) for _ in range(50)):
        assert seconds(model.model, load) == pytest.approx(seconds(cost, load), rel=0.1)


def test_long_shots_pay_only_where_tokens_are_cheap_and_the_batch_is_small():
    gpu, cpu = fitted(GPU, 0), fitted(CPU, 0)
    assert gpu.prices(1, 1).draft_pays(0.05, 1)
    assert not gpu.prices(256, 256).draft_pays(0.3, 1)
    assert not cpu.prices(1, 1).draft_pays(0.05, 1)
    assert cpu.prices(1, 1).draft_pays(0.5, 1)


def test_a_short_jump_does_not_pay_for_taking_full_graphs_from_a_large_batch():
    model = fitted(GPU, 0)
    for _ in range(30):
        model.observe(load := Load(1, 64, 0, 64), 0, seconds(GPU, load), 1e-4)
    assert model.prices(1, 1).jump_pays(1)
    assert not model.prices(64, 64).jump_pays(1)


def test_the_fit_follows_a_change_of_costs():
    model, load = fitted(GPU, 1, fitted(CPU, 0)), Load(1, 100, 0, 1)
    assert seconds(model.model, load) == pytest.approx(seconds(GPU, load), rel=0.1)


@pytest.mark.parametrize("time", [0.0, 1e-12, 0.01, 1e4])
def test_steps_that_are_all_alike_give_finite_prices(time):
    model = CostModel()
    for _ in range(100):
        model.observe(Load(1, 1, 0, 1), 0, time, time)
    prices = model.prices(1, 1)
    assert 0 < prices.token < prices.step < 1e5
