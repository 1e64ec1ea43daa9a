import pytest

from support.texts import smol_vocabulary
from triton_stencil.engine.options import Options, OptionTally
from triton_stencil.engine.scores import Score


def followed(tally, *steps, before=(), probability=1.0):
    """Each step has the texts of some tokens with their probabilities. The first was written."""
    id_of = smol_vocabulary().id_of
    scores = [Score({id_of(text): share for text, share in step.items()}) for step in steps]
    tokens = [next(iter(score.probabilities)) for score in scores]
    tally.follow(list(before), probability, tokens, scores)
    return tally


def tally_of(values, lead=b"", **options):
    return OptionTally(Options(values, **options), lead, smol_vocabulary())


def test_the_spellings_of_an_option_add_up():
    step = {" true": 0.4, "true": 0.2, " t": 0.1, " false": 0.2, " False": 0.1}
    assert followed(tally_of([True, False]), step).probabilities() == pytest.approx([0.7, 0.3])


def test_a_token_that_fits_two_options_is_a_fork_until_it_is_followed():
    tally = tally_of(["card_fee", "card_lost", "refund"], are_bare=True)
    (fork,) = followed(tally, {"ref": 0.6, "card": 0.4}).forks
    assert tally.probabilities() == pytest.approx([0.2, 0.2, 0.6])
    tally.forks.clear()
    steps = {"_": 1.0}, {"lost": 0.75, "f": 0.25}
    followed(tally, *steps, before=fork.tokens, probability=fork.probability)
    assert tally.probabilities() == pytest.approx([0.1, 0.3, 0.6])


def test_an_option_that_begins_another_is_told_apart_by_what_ends_it():
    steps = {' "': 0.9, " null": 0.1}, {">": 1.0}, {'",': 0.5, '"}': 0.25, "=": 0.25}
    shares = followed(tally_of([">", ">=", None]), *steps).probabilities()
    assert shares == pytest.approx([0.675, 0.225, 0.1])


def test_a_token_that_leads_to_no_value_here_counts_for_none():
    steps = {' ["': 0.5, " []": 0.5}, {"red": 0.8, "blue": 0.2}
    shares = followed(tally_of(["red", "blue"], lead=b"["), *steps).probabilities()
    assert shares == pytest.approx([0.8, 0.2])
