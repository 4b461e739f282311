"""Arrays as a table's columns."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stepwell.data.arrays.files import Array, in_memory
from stepwell.errors import InputError

_CELLS_AT_ONCE = 1 << 21


def numbered(width: int, stem: str = "x") -> list[str]:
    """As scikit-learn names the columns of a matrix."""
    return [f"{stem}{at}" for at in range(width)]


def tables_of(
    arrays: list[Array], names: list[str], encoding: str | None = None
) -> Iterator[pa.Table]:
    """Side by side, a block of rows at a time. `names` has one for each value in a row."""
    rows = _CELLS_AT_ONCE // len(names) + 1
    for blocks in zip(*(array.read(rows) for array in arrays), strict=True):
        columns = [
            column(values, array, encoding)
            for array, block in zip(arrays, blocks, strict=True)
            for values in block.reshape(len(block), -1).T
        ]
        yield pa.table(columns, names=names)


def column(values: NDArray[Any], array: Array, encoding: str | None) -> pa.Array:
    if values.dtype == np.float16:
        values = values.astype(np.float32)
    try:
        if values.dtype.kind in "SO":  # HDF5's text is bytes
            cells = values.tolist()
            text = [c.decode(encoding or "utf-8") if isinstance(c, bytes) else c for c in cells]
            return pa.array(text, pa.string() if values.dtype.kind == "S" else None)
        return pa.array(values.astype(values.dtype.newbyteorder("=")))
    except UnicodeError:
        raise InputError(
            f"The text in {array} is not {encoding or 'UTF-8'}. Name its encoding in data.encoding."
        ) from None
    except pa.ArrowException:
        raise InputError(f"{array} holds {array.dtype}, not numbers, text or dates.") from None


def is_one_hot(array: Array) -> bool:
    if len(array.shape) != 2 or array.shape[1] < 2 or array.dtype.kind not in "buif":
        return False
    ones = ((block == 1, block == 0) for block in array.blocks())
    return all((one | zero).all() and (one.sum(axis=1) == 1).all() for one, zero in ones)


def as_indices(one_hot: Array) -> Array:
    indices = np.concatenate([block.argmax(axis=1) for block in one_hot.blocks()])
    return in_memory(one_hot.name, indices)
