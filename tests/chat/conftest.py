import pytest

from support.families import stand_in
from support.turns import vocabulary_of


@pytest.fixture(scope="session")
def shared_tokenizer():
    """One tokenizer and its vocabulary, with the markup of every family."""
    tokenizer = stand_in()
    return tokenizer, vocabulary_of(tokenizer)
