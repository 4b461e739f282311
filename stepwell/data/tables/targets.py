"""A table's target: whether it holds classes or values, and which."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stepwell.data.classes import MOST_CLASSES
from stepwell.data.reading.cells import Cells
from stepwell.data.reading.table import Chunk
from stepwell.errors import InputError
from stepwell.spec import Data, Task
from stepwell.storage.records.base import Finding, note, warning
from stepwell.storage.records.dataset import counting
from stepwell.storage.records.transform import Classes, Label, Values
from stepwell.text import counted, listing

_FEW_VALUES = 20
_CLASS_NAME = re.compile(r"label|class|categor", re.IGNORECASE)
_MOST_AMOUNTS = 10_000  # that are told apart, which is slow, in case they turn out to be classes


class TargetSurvey:
    """What one pass over the target column shows."""

    def __init__(self, column: str, typed: bool) -> None:
        self.column = column
        self._typed = typed
        self._filled = self._words = self._fractions = 0
        self._first_word: int | None = None
        self._spellings: dict[str, Counter[Label]] = {}  # the rows of each, by level
        self._in_training: set[str] = set()
        self._room, self._overflowed = _MOST_AMOUNTS, False  # of the spellings

    def add(self, cells: Cells, rows: NDArray[np.int64], training: NDArray[np.bool_]) -> None:
        self._filled += int((~cells.blank).sum())
        self._words += int(cells.words.sum())
        self._fractions += int((cells.numbers % 1 > 0).sum())
        if self._first_word is None and cells.words.any():
            self._first_word = int(rows[cells.words][0]) + 1
        self._overflowed |= len(self._spellings) > self._room
        if not self._overflowed:
            self._add_labels(cells, training)

    def _add_labels(self, cells: Cells, training: NDArray[np.bool_]) -> None:
        filled = np.flatnonzero(~cells.blank)
        spelt = cells.raw if cells.raw.type in (pa.string(), pa.large_string()) else cells.text
        codes = np.asarray(spelt.take(filled).dictionary_encode().indices)
        _, firsts, counts = np.unique(codes, return_index=True, return_counts=True)
        levels, values = (each.take(filled[firsts]).to_pylist() for each in (cells.text, cells.raw))
        for level, value, rows in zip(levels, values, counts, strict=True):
            spelling = value if isinstance(value, bool | int | float) else str(value)
            self._spellings.setdefault(level, Counter())[spelling] += int(rows)
        self._in_training.update(cells.text.filter(training).drop_null().unique().to_pylist())

    def limit_classes(self, given: Task | None) -> None:
        """Make room for many, and refuse too many without waiting for the rest of the table."""
        distinct = len(self._spellings)
        if distinct > self._room and (given or self._suggested_task()) == "classification":
            self._room = MOST_CLASSES
            if distinct > MOST_CLASSES:
                self.task(given)

    def task(self, given: Task | None) -> Task:
        """The task that was given or that the values suggest, once it is known to be possible."""
        distinct = len(self._spellings)
        if distinct < 2:
            raise InputError(
                f"The target {self.column!r} has only one value, so there is nothing to learn."
            )
        task = given or self._suggested_task()
        if task == "regression" and self._words:
            raise InputError(
                f"The target {self.column!r} has {counted(self._words, 'cell')} with no finite "
                f"number, the first in row {self._first_word:,} below the header. Correct them, "
                "list them in data.missing, or set data.task to classification."
            )
        crowded = not given and distinct > max(_FEW_VALUES, self._filled / 2)
        if task == "classification" and (distinct > MOST_CLASSES or self._overflowed or crowded):
            raise InputError(
                f"The target {self.column!r} has {distinct:,} different values in {self._filled:,} "
                f"rows, which is too many for classes. There may be {MOST_CLASSES:,}, with a few "
                "rows each. Is it an id or free text?"
            )
        return task

    def require_values(self) -> None:
        """As one of several targets."""
        if self._words and self._suggested_task() == "classification":
            raise InputError(
                f"data.target: several targets must all be numbers, but {self.column!r} holds "
                "text. Train a model of its own for a column of classes."
            )
        self.task("regression")

    def _suggested_task(self) -> Task:
        distinct = len(self._spellings)
        if self._words:
            words = int(Cells(pa.array(list(self._spellings))).words.sum())
            stray = words <= 3 or self._words <= 0.05 * self._filled
            return "regression" if stray and distinct - words > _FEW_VALUES else "classification"
        repeated_integers = not self._fractions and distinct <= min(_FEW_VALUES, self._filled / 2)
        return "classification" if repeated_integers or distinct == 2 else "regression"

    @property
    def levels(self) -> list[str]:
        """The classes as `Cells.text` gives them, in the order of their indices."""
        levels = sorted(self._spellings)
        if self._words:
            return levels
        return [levels[at] for at in np.argsort(Cells(pa.array(levels)).numbers, kind="stable")]

    @property
    def untrained(self) -> list[str]:
        return [level for level in self.levels if level not in self._in_training]

    def classes(self) -> Classes:
        spellings = [next(iter(self._spellings[level])) for level in self.levels]
        labels = [each.strip() if isinstance(each, str) else each for each in spellings]
        return Classes(column=self.column, labels=labels if self._typed else _retyped(labels))

    def notices(self, given: Task | None) -> Iterator[Finding]:
        yield from self._merged()
        distinct = len(self._spellings)
        if not given and not self._words and distinct > 2 and self.task(None) == "classification":
            yield _task_inferred(self.column, distinct)

    def _merged(self) -> Iterator[Finding]:
        varied = [each for each in self._spellings.values() if len(each) > 1]
        if rows := sum(each.total() - max(each.values()) for each in varied):
            shown = "; ".join(listing(each, 4) for each in varied[:3])
            message = (
                f"In {counted(rows, 'row')}, {self.column!r} spells a class in another way. "
                f"These are taken as one: {shown}{'; and more' if varied[3:] else ''}."
            )
            yield counting(rows, note("classes-merged", message))


def is_classification(targets: list[TargetSurvey], task: Task | None) -> bool:
    """Several targets are always a regression."""
    if len(targets) == 1:
        return targets[0].task(task) == "classification"
    for target in targets:
        target.require_values()
    return False


def encode_targets(targets: list[Cells], levels: list[str] | None) -> NDArray[Any]:
    """Class indices or, without `levels`, a column of values for each target."""
    if levels:
        return targets[0].positions(levels)
    return np.stack([cells.numbers for cells in targets], axis=1)


def numbered_classes(data: Data, cells: Cells) -> Finding | None:
    """A note if the target of images or arrays holds class numbers, however many there are."""
    if data.task or len(data.targets) > 1:
        return None
    name, distinct = data.targets[0], np.unique(cells.numbers[~cells.blank])
    if len(distinct) < 3 or len(distinct) > len(cells) / 2 or np.any(distinct % 1 != 0):
        return None
    if not _CLASS_NAME.search(name) and not np.array_equal(distinct, np.arange(len(distinct))):
        return None
    return _task_inferred(name, len(distinct))


def _task_inferred(column: str, classes: int) -> Finding:
    return note(
        "task-inferred",
        f"{column!r} holds {classes:,} different whole numbers, which are taken as classes. "
        "If they are amounts, set data.task to regression.",
    )


def fit_values(columns: list[str], sample: Chunk) -> Values:
    with np.errstate(over="ignore", invalid="ignore"):
        mean = [float(np.mean(sample[column].numbers)) for column in columns]
        std = [float(np.std(sample[column].numbers)) or 1.0 for column in columns]
    for column in compress(columns, ~np.isfinite(std)):
        raise InputError(
            f"The target {column!r} has values too large to square. "
            "If they stand for 'unknown', list them in data.missing."
        )
    return Values(columns=columns, mean=mean, std=std)


def rare_classes(labels: list[str]) -> Finding:
    return warning(
        "rare-class",
        f"Training would lack some classes, so it takes all their examples: {listing(labels)}.",
    )


def _retyped(labels: list[Label]) -> list[Label]:
    """Text labels as booleans or numbers, if those are written back exactly as they were."""
    parsers: list[Callable[[str], Label]] = [{"True": True, "False": False}.__getitem__, int, float]
    for parse in parsers:
        with suppress(KeyError, ValueError):
            parsed = [parse(str(label)) for label in labels]
            if list(map(str, parsed)) == labels and "inf" not in "".join(map(str, parsed)):
                return parsed
    return labels
