"""Dropping the rows that cannot be learnt from: those without a target or a positive weight."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepwell.data.reading.cells import Cells
from stepwell.data.reading.chunks import Chunk
from stepwell.errors import InputError
from stepwell.spec import Data
from stepwell.storage.records.base import Finding, note, warning
from stepwell.storage.records.dataset import counting
from stepwell.text import counted, listing

_MAY_BE_CLASSES = {"NA", "N/A", "n/a"}
_REGIONS = {"EU", "EMEA", "APAC", "LATAM", "MENA", "ANZ", "SA", "AS", "AF", "OC"}
_MAX_WEIGHT = 1e30  # a batch's sum must fit a float32


class FilteredRows(NamedTuple):
    chunk: Chunk
    kept: NDArray[np.bool_]  # a mask over the unfiltered chunk
    dropped: Counter[str]  # rows, by the reason that they are left out
    blanks: Counter[str]  # cells, by target
    markers: set[str]  # how the blank targets were spelt
    in_numbers: set[str]  # those of them that also stand among numbers, and so mean a blank


def filter_rows(chunk: Chunk, data: Data) -> FilteredRows:
    targets = target_cells(chunk, data)
    blank = {name: cells.blank for name, cells in zip(data.targets, targets, strict=True)}
    reasons = {"no target": np.any(list(blank.values()), axis=0)}
    if (weight := weights(chunk, data)) is not None:
        reasons |= {"no weight": np.isnan(weight), "zero weight": weight == 0}
    kept, dropped = np.ones(len(chunk), np.bool_), Counter[str]()
    for reason, applies in reasons.items():
        dropped[reason] = int((kept & applies).sum())
        kept &= ~applies
    blanks = Counter({name: int(each.sum()) for name, each in blank.items()})
    markers = {marker for cells in targets for marker in cells.markers_found}
    in_numbers = {each for each in markers & _MAY_BE_CLASSES if _is_among_numbers(each, chunk)}
    rest = chunk if kept.all() else chunk.take(np.flatnonzero(kept))
    return FilteredRows(rest, kept, dropped, blanks, markers, in_numbers)


def _is_among_numbers(marker: str, chunk: Chunk) -> bool:
    columns = (chunk[name] for name in chunk.table.column_names)
    numeric = (cells for cells in columns if not np.isnan(cells.numbers).all())
    return any(marker in cells.markers_found and not cells.non_numeric.any() for cells in numeric)


def target_cells(chunk: Chunk, data: Data) -> list[Cells]:
    return [chunk[name].keeping(data.not_missing) for name in data.targets]


def weights(chunk: Chunk, data: Data) -> NDArray[np.float32] | None:
    """The rows' weights, with NaN for a blank, or None if the spec names no weight."""
    if data.weight is None:
        return None
    cells = chunk[data.weight]
    faults = {
        "is no finite number": cells.non_numeric,
        "is negative": cells.numbers < 0,
        f"is above {_MAX_WEIGHT:g}": cells.numbers > _MAX_WEIGHT,
    }
    for fault, rows in faults.items():
        if rows.any():
            raise InputError(
                f"data.weight: in row {chunk.rows[rows][0] + 1:,} below the header, "
                f"{data.weight!r} {fault}. Correct it, or list it in data.missing."
            )
    return cells.numbers.astype(np.float32)


class DroppedRows:
    """Adds up what `filter_rows` dropped from all the chunks of a table."""

    def __init__(self, data: Data) -> None:
        self._data = data
        self._kept = 0
        self._dropped, self._blanks = Counter[str](), Counter[str]()
        self._markers, self._in_numbers = set[str](), set[str]()

    def add(self, part: FilteredRows) -> None:
        self._kept += len(part.chunk)
        self._dropped += part.dropped
        self._blanks += part.blanks
        self._markers |= part.markers
        self._in_numbers |= part.in_numbers

    def with_classes_kept(self, sample: Chunk) -> Data | None:
        """Other settings, if NA was dropped and is North America. Raises if it may be a class."""
        data = self._data
        doubtful = (self._markers & _MAY_BE_CLASSES) - set(data.missing)
        if not doubtful or len(data.targets) > 1 or data.task == "regression":
            return None
        [cells] = target_cells(sample, data)
        if 2 * cells.non_numeric.sum() <= len(cells):
            return None
        if "NA" in doubtful and len(_REGIONS & set(cells.text.unique().to_pylist())) > 1:
            return data.model_copy(update={"not_missing": [*data.not_missing, "NA"]})
        if unclear := sorted(doubtful - self._in_numbers):
            raise InputError(
                f"The target {data.targets[0]!r} holds {listing(unclear)}, which may be a class "
                "or a blank. To keep it as a class, list it in data.not_missing. To leave its "
                "rows out, list it in data.missing."
            )
        return None

    def require_rows(self) -> None:
        if self._kept:
            return
        for name, blanks in self._blanks.items():
            if blanks == self._dropped.total():
                raise InputError(
                    f"The target {name!r} is blank in every row, so there is nothing to learn."
                )
        raise InputError(" ".join(["No row is left.", *(f.message for f in self.findings())]))

    def findings(self) -> Iterator[Finding]:
        weight = self._data.weight
        if rows := self._dropped["no target"]:
            which = ("one of " if len(self._blanks) > 1 else "") + listing(self._blanks)
            message = f"Left out {counted(rows, 'row')} in which {which} is blank."
            if markers := listing(sorted(self._markers - set(self._data.missing))):
                message += (
                    f" That includes {markers}. If it is a class, list it in data.not_missing."
                )
            yield counting(rows, warning("rows-without-target", message))
        if rows := self._dropped["no weight"]:
            message = f"Left out {counted(rows, 'row')} in which the weight {weight!r} is blank."
            yield counting(rows, warning("rows-without-weight", message))
        if rows := self._dropped["zero weight"]:
            message = f"Left out {counted(rows, 'row')} in which the weight {weight!r} is 0."
            yield counting(rows, note("zero-weights", message))
