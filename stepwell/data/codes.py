"""A table's flags as codes. It is lent to commands, so it needs only NumPy.

A column sets at most one of its flags in a row. Its code says which, from 1, or is 0 for none.
`widths` are the numbers of flags of the columns that have any.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_FLAGS = 64  # a shard holds up to so many as they are, which is what scripts read with h5py


def are_coded(widths: Sequence[int]) -> bool:
    return sum(widths) > MAX_FLAGS


def code_type(widths: Sequence[int]) -> np.dtype[Any]:
    return np.min_scalar_type(max(widths, default=0))


def expand(numbers: NDArray[Any], codes: NDArray[Any], widths: Sequence[int]) -> NDArray[Any]:
    """A network's inputs: the numbers, and then every flag."""
    starts = np.cumsum([numbers.shape[1], *widths])
    x = np.zeros((len(numbers), starts[-1]), np.float32)
    x[:, : starts[0]] = numbers
    places = np.arange(0, x.size, starts[-1])[:, None] + (starts[:-1] - 1)
    places += np.maximum(codes, 1)
    x.reshape(-1)[places] = codes > 0
    return x


def contract(x: NDArray[Any], widths: Sequence[int]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The numbers and the codes that `expand` to these inputs."""
    numbers, *flags, _ = np.split(x, x.shape[1] - sum(widths) + np.cumsum([0, *widths]), axis=1)
    codes = [each @ np.arange(1, each.shape[1] + 1) for each in flags]
    return numbers, np.stack(codes, axis=1).astype(code_type(widths))
