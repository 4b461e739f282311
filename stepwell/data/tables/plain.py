"""A table as an exported graph takes it: one unscaled number for each column or part of a date."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepwell.data.reading.chunks import Chunk
from stepwell.data.tables.encoding import TableEncoder, numbers_of
from stepwell.storage.records.transform import Categorical, DatePart, Datetime, Feature, TableInputs


class Slot(NamedTuple):
    column: Feature
    part: DatePart | None = None


def slots(inputs: TableInputs) -> list[Slot]:
    return [
        Slot(column, part)
        for column in inputs.features
        for part in (column.parts if isinstance(column, Datetime) else [None])
    ]


class PlainEncoder(TableEncoder):
    """A blank is NaN. A category is its index among the levels, or -1 if it is unknown."""

    def encode(self, chunk: Chunk) -> NDArray[np.floating]:
        numbers = []
        for column in self.features:
            cells = chunk[column.name]
            if isinstance(column, Categorical):
                numbers.append(np.where(cells.blank, np.nan, cells.codes(column.levels)))
            else:
                numbers += numbers_of(column, cells)[0]
        return np.column_stack(numbers)
