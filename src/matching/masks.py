"""A mask is an int32 array, with a bit for each token that may come next."""

from typing import Any

import numpy as np

from triton_stencil.matching.vocabulary import Vocabulary

# Each bit of an int32, which has a sign.
_BITS = (*(1 << bit for bit in range(31)), -1 << 31)


def empty_mask(vocabulary: Vocabulary) -> Any:
    return np.zeros((vocabulary.size + 31) // 32, dtype=np.int32)


def allow(row: Any, token: int) -> None:
    row[token >> 5] = row.item(token >> 5) | _BITS[token & 31]


def forbid(row: Any, token: int) -> None:
    if (word := row.item(token >> 5)) & _BITS[token & 31]:
        row[token >> 5] = word ^ _BITS[token & 31]


def is_allowed(row: Any, token: Any) -> Any:
    """For one token, or for an array of them."""
    return row[token >> 5] >> (token & 31) & 1 == 1


def allowed_tokens(mask: Any) -> Any:
    return np.unpackbits(mask.view(np.uint8), bitorder="little").view(bool).nonzero()[0]
