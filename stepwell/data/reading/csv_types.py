"""The Arrow types in which a CSV file's columns are quickest to parse, with nothing lost."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from stepwell.data.reading.cells import MAX_EXACT_INT

WORDS = pa.dictionary(pa.int32(), pa.string())
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_MANY = 100  # different values. Fewer may be categories, in which 1.10 is not 1.1.


def are_measurements(cells: Sequence[str]) -> bool:
    """Whole numbers are not, since a later 02134 would show them to be codes."""
    distinct = set(cells) - {""}
    if len(distinct) <= _MANY or not all(map(_PLAIN_NUMBER.fullmatch, distinct)):
        return False
    return not all(float(cell).is_integer() for cell in distinct)


def are_exact(table: pa.Table) -> bool:
    """A row's key takes the text of NaN, infinity and huge numbers, so they must keep it."""
    floats = (column for column in table.columns if column.type == pa.float64())
    return all(
        np.count_nonzero(np.abs(each.to_numpy()) < MAX_EXACT_INT) == len(each) - each.null_count
        for each in floats
    )
