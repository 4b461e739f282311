"""Sample weights for the training loss."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Weights = NDArray[np.float32] | None


def row_weights(y: NDArray[Any], given: Weights, balance: bool) -> Weights:
    """Weights with a mean of 1, so that they do not change the effective learning rate.

    With `balance`, every class has the same total.
    """
    if given is None and not balance:
        return None
    weights = np.ones(len(y)) if given is None else given.astype(np.float64)
    if balance:
        weights /= np.bincount(y, weights)[y]
    weights /= weights.mean()
    return weights.astype(np.float32)
