"""Pictures' labels from a table, with its targets, weights and ways of splitting."""

import re

import numpy as np

from stepwell.data.images.source import Placed, Positions, keep_for_training
from stepwell.data.reading.cells import Cells
from stepwell.data.reading.table import Chunk
from stepwell.data.splitting import TRAIN, Keys, row_keys
from stepwell.data.tables.splitters import splitter_for
from stepwell.data.tables.targets import TargetSurvey, fit_values
from stepwell.data.tables.usable import LeftOut, target_cells, usable, weights
from stepwell.spec import Data
from stepwell.storage.records.base import Finding, note

_CLASS_NAME = re.compile(r"label|class|categor", re.IGNORECASE)


class TableLabels:
    def __init__(self, whole: Chunk, data: Data, typed: bool) -> None:
        self._data, self._typed = data, typed
        left_out = LeftOut(data)
        left_out.add(part := usable(whole, data))
        left_out.require_rows()
        self.chunk = part.chunk  # a row for each picture
        self.findings: list[Finding] = list(left_out.notices())

    def place(self, readable: Positions, keys: Keys) -> Placed:
        data, chunk = self._data, self.chunk.take(readable)
        keys = row_keys(chunk, [data.id]) if data.id else keys
        splitter = splitter_for(data, [chunk])
        splits = splitter.place(chunk, keys)
        self.findings += splitter.findings
        cells = target_cells(chunk, data)
        surveys = [TargetSurvey(name, self._typed) for name in data.targets]
        for survey, each in zip(surveys, cells, strict=True):
            survey.add(each, chunk.rows, splits == TRAIN)
        classifying, first = self._classifying(surveys, cells[0]), surveys[0]
        if classifying and (rare := first.untrained):
            self.findings.append(keep_for_training(splits, cells[0].positions(rare) >= 0, rare))
        splitter.require_rows(np.bincount(splits, minlength=3))
        places = (keys, chunk.rows, splits, weights(chunk, data))
        if classifying:
            return Placed(first.classes(), cells[0].positions(first.levels), *places)
        values = fit_values(data.targets, chunk.take(np.flatnonzero(splits == TRAIN)))
        return Placed(values, np.stack([each.numbers for each in cells], axis=1), *places)

    def _classifying(self, surveys: list[TargetSurvey], cells: Cells) -> bool:
        if len(surveys) > 1:
            for survey in surveys:
                survey.require_values()
            return False
        [survey], task = surveys, self._data.task
        if not task and (inferred := numbered_classes(survey.column, cells)):
            task = "classification"
            self.findings.append(inferred)
        if survey.task(task) == "regression":
            return False
        self.findings += survey.notices(task)
        return True


def numbered_classes(name: str, cells: Cells) -> Finding | None:
    """Pictures and arrays often have more classes than a table's whole numbers are taken for."""
    distinct = np.unique(cells.numbers[~cells.blank])
    if len(distinct) < 3 or len(distinct) > len(cells) / 2 or np.any(distinct % 1 != 0):
        return None
    if not _CLASS_NAME.search(name) and not np.array_equal(distinct, np.arange(len(distinct))):
        return None
    return note(
        "task-inferred",
        f"{name!r} holds {len(distinct):,} different whole numbers, which are taken as classes. "
        "If they are amounts, set data.task to regression.",
    )
