"""How much each training row counts in the loss."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Weights = NDArray[np.float32] | None


def row_weights(y: NDArray[Any], given: Weights, balance: bool) -> Weights:
    """Their mean is 1, so that a learning rate means the same with and without them.

    With `balance`, every class has the same total.
    """
    if given is None and not balance:
        return None
    weights = np.ones(len(y)) if given is None else given.astype(np.float64)
    if balance:
        weights /= np.bincount(y, weights)[y]
    weights /= weights.mean()
    return weights.astype(np.float32)
