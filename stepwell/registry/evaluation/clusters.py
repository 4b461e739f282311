"""Which test rows belong together, so that they count as one piece of evidence."""

from typing import NamedTuple, Self

import numpy as np

from stepwell.data.epochs import Positions
from stepwell.data.shards import Shards
from stepwell.spec import Split
from stepwell.storage.records.step import Unit
from stepwell.training.metrics import Array

# So few, because each must be long beside the time for which errors persist.
_PERIODS = 6


class Clusters(NamedTuple):
    labels: Array  # of each row, from 0
    unit: Unit

    @classmethod
    def of_equal(cls, keys: Array, unit: Unit = "group") -> Self:
        return cls(np.unique(keys, return_inverse=True)[1], unit)

    @classmethod
    def of_times(cls, times: Array) -> Self:
        ranks = np.searchsorted(np.sort(times), times)  # equal times stay together
        return cls.of_equal(ranks * _PERIODS // len(times), "period")

    @classmethod
    def of_split(cls, test: Shards, split: Split, rows: Positions | slice = slice(None)) -> Self:
        """As `data.split` has kept them together. Older shards do not say, and count as one."""
        if (groups := test.optional("group")) is not None:
            return cls.of_equal(groups[rows])
        if (times := test.optional("time")) is not None:
            return cls.of_times(times[rows])
        if split.group or split.time:
            return cls.of_equal(np.zeros(len(test))[rows])
        return cls.of_equal(test.keys[rows], "row")

    @property
    def size(self) -> int:
        return int(self.labels.max()) + 1
