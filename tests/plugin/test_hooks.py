import inspect

import pytest

from support import tampering
from support.engines import RUNNERS
from triton_stencil.compat import hooks
from triton_stencil.plugin import views
from triton_stencil.protocol import FAULT, Feature

needs_v1 = pytest.mark.skipif("v1" not in RUNNERS, reason="this release has no Model Runner V1")


@pytest.fixture(
    scope="module",
    params=[RUNNERS[0], *(pytest.param(name, marks=pytest.mark.long) for name in RUNNERS[1:])],
)
def engine(request):
    with tampering.own_process() as call:
        call(tampering.start, request.param)
        yield call


def test_the_table_has_all_that_the_typed_views_promise():
    listed = {(row.owner, name) for row in hooks.TABLE for name in row.names.split()}
    for owner, view in inspect.getmembers(views, inspect.isclass):
        if view.__module__ == views.__name__:
            names = {*vars(view), *view.__annotations__} - {"_is_protocol", "_abc_impl"}
            names = {n for n in names if not n.startswith(("__", "_is_runtime"))}
            assert names
            assert {(owner, name) for name in names} <= listed


def test_all_is_on_in_a_tested_release(engine):
    found = engine(tampering.obstacles)
    assert found.keys() >= {Feature.CONSTRAINTS, Feature.JUMPS, Feature.EARLY_JUMPS, Feature.DRAFTS}
    assert not any(found.values())


def test_a_missing_hook_turns_off_its_feature_by_name(engine):
    whole = engine(tampering.obstacles)
    outcomes = engine(tampering.obstacles_without_each_hook)
    assert len(outcomes) > 70
    for feature, name, found in outcomes:
        if feature in whole:
            assert name in found[feature]
        assert bool(found[Feature.CONSTRAINTS]) == (feature == Feature.CONSTRAINTS), name
        if feature == Feature.JUMPS:
            assert Feature.DRAFTS not in found


@pytest.mark.parametrize(
    ("part", "feature", "named"),
    [
        ("runner", Feature.JUMPS, "vllm.models.new"),
        ("backend", Feature.DRAFTS, "NewBackend"),
        ("attention layer", Feature.DRAFTS, "vllm.models.new.LlamaAttention"),
    ],
)
def test_only_listed_runners_and_attention_get_the_speed_ups(engine, part, feature, named):
    found = engine(tampering.obstacles_with_an_unknown, part)
    assert named in found.pop(feature)
    assert (named in found.pop(Feature.CONFIDENCE)) == (part == "runner")
    assert not any(found.values())


@pytest.mark.parametrize("method", ["catch_up", "look", "grow", "rehearse"])
def test_an_exception_in_a_guess_ends_only_that_requests_drafts(engine, method):
    expected, all_drafts = engine(tampering.answers)
    answers, drafts = engine(tampering.answers, f"drafts.drafter:Drafter.{method}")
    assert answers == expected
    assert 0 < drafts < all_drafts


@pytest.mark.parametrize("method", ["consume", "rollback", "fill_mask"])
def test_an_exception_in_a_grammar_ends_only_that_request_as_our_fault(engine, method):
    (whole, _), _ = engine(tampering.answers)
    answers, _ = engine(tampering.answers, f"matching.matcher:Matcher.{method}")
    answers.remove(whole)
    assert [reason for _, reason in answers] == [FAULT + "ZeroDivisionError"]


def test_a_grammar_that_does_not_start_ends_only_its_request(engine):
    (whole, _), _ = engine(tampering.answers)
    answers, _ = engine(tampering.answers_with_a_grammar_that_does_not_start)
    assert [tokens for tokens, _ in answers] == [[], whole[0]]


@needs_v1
@pytest.mark.parametrize(
    ("sabotage", "off"),
    [
        ("", []),
        ("probes", [Feature.DRAFTS]),
        pytest.param("jumps", [Feature.JUMPS, Feature.DRAFTS], marks=pytest.mark.long),
        pytest.param("crash", [Feature.JUMPS, Feature.DRAFTS], marks=pytest.mark.long),
    ],
)
def test_the_self_test_turns_off_what_differs_on_a_new_release(sabotage, off):
    with tampering.own_process() as call:
        (*warnings, summary), text = call(tampering.load_as_a_new_release, sabotage)
    assert [feature for feature in (Feature.JUMPS, Feature.DRAFTS) if feature not in summary] == off
    assert [line.split(" on vLLM")[0] for line in warnings] == [
        f"Off: {feature}, because the self-test failed" for feature in off[:1]
    ]
    assert Feature.CONFIDENCE in summary
    assert text.endswith("lemon chair eagle frost; lemon chair eagle frost;")
