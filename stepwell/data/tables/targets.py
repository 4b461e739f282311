"""A table's target: deciding between classification and regression, and encoding it."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stepwell.data.classes import MAX_CLASSES
from stepwell.data.reading.categories import merged
from stepwell.data.reading.cells import Cells
from stepwell.data.reading.chunks import Chunk
from stepwell.errors import InputError
from stepwell.spec import Data, Task
from stepwell.storage.records.base import Finding, note, warning
from stepwell.storage.records.dataset import counting
from stepwell.storage.records.transform import Classes, Label, Values
from stepwell.text import counted, listing

_FEW_VALUES = 20
_CLASS_NAME = re.compile(r"label|class|categor", re.IGNORECASE)
_MAX_DISTINCT_VALUES = 10_000  # counted in case they are classes, which is slow


class TargetStats:
    """Counts of a target column's values, collected in one pass."""

    def __init__(self, column: str, typed: bool, keep_case: bool) -> None:
        self.column = column
        self._typed, self._keep_case = typed, keep_case
        self._filled = self._words = self._fractions = 0
        self._first_word: int | None = None
        self._spellings: dict[str, Counter[Label]] = {}  # row counts, by level and spelling
        self._in_training: set[str] = set()
        self._capacity, self._overflowed = _MAX_DISTINCT_VALUES, False  # of `_spellings`

    def add(self, cells: Cells, rows: NDArray[np.int64], training: NDArray[np.bool_]) -> None:
        self._filled += int((~cells.blank).sum())
        self._words += int(cells.non_numeric.sum())
        self._fractions += int((np.floor(cells.numbers) < cells.numbers).sum())
        if self._first_word is None and cells.non_numeric.any():
            self._first_word = int(rows[cells.non_numeric][0]) + 1
        self._overflowed |= len(self._spellings) > self._capacity
        if not self._overflowed:
            self._add_labels(cells, training)

    def _add_labels(self, cells: Cells, training: NDArray[np.bool_]) -> None:
        filled = np.flatnonzero(~cells.blank)
        spelt = cells.raw if cells.raw.type in (pa.string(), pa.large_string()) else cells.text
        codes = np.asarray(spelt.take(filled).dictionary_encode().indices)
        _, firsts, counts = np.unique(codes, return_index=True, return_counts=True)
        levels, values = (each.take(filled[firsts]).to_pylist() for each in (cells.text, cells.raw))
        for level, value, rows in zip(levels, values, counts, strict=True):
            spelling = value if self._typed and isinstance(value, int | float) else str(value)
            self._spellings.setdefault(level, Counter())[spelling] += int(rows)
        self._in_training.update(cells.text.filter(training).drop_null().unique().to_pylist())

    def limit_classes(self, declared: Task | None) -> None:
        """Raise the capacity for a classification, and refuse too many classes early."""
        distinct = len(self._spellings)
        if distinct > self._capacity and (declared or self._suggested_task()) == "classification":
            self._capacity = MAX_CLASSES
            if distinct > MAX_CLASSES:
                self.task(declared)

    def task(self, declared: Task | None, alone: bool = True) -> Task:
        """The declared or inferred task. Raises if the values do not allow it."""
        distinct = len(self._groups if self._words else self._spellings)
        if distinct < 2:
            raise InputError(
                f"The target {self.column!r} has only one value, so there is nothing to learn."
            )
        task = declared or self._suggested_task()
        many = distinct > max(_FEW_VALUES, self._filled / 2)
        if task == "regression" and self._words:
            as_classes = alone and not many and not self._overflowed
            raise InputError(
                f"The target {self.column!r} has {counted(self._words, 'cell')} with no finite "
                f"number, the first in row {self._first_word:,} below the header. Correct them, or "
                "list them in data.missing."
                + (" If they are classes, set data.task to classification." if as_classes else "")
            )
        like_ids = many and not declared
        if task == "classification" and (distinct > MAX_CLASSES or self._overflowed or like_ids):
            raise InputError(
                f"The target {self.column!r} has {distinct:,} different values in {self._filled:,} "
                f"rows, which is too many for classes. There may be {MAX_CLASSES:,}, with a few "
                "rows each. Is it an id or free text?"
            )
        return task

    def require_values(self) -> None:
        """Refuse a column that is not numeric, as one of several targets must be."""
        if self._words and self._suggested_task() == "classification":
            raise InputError(
                f"data.target: several targets must all be numbers, but {self.column!r} holds "
                "text. Train a model of its own for a column of classes."
            )
        self.task("regression", alone=False)

    def _suggested_task(self) -> Task:
        distinct = len(self._spellings)
        if self._words:
            words = int(Cells(pa.array(list(self._spellings))).non_numeric.sum())
            stray = words <= 3 or self._words <= 0.05 * self._filled
            return "regression" if stray and distinct - words > _FEW_VALUES else "classification"
        repeated_integers = not self._fractions and distinct <= min(_FEW_VALUES, self._filled / 2)
        return "classification" if repeated_integers or distinct == 2 else "regression"

    @property
    def _groups(self) -> dict[str, list[str]]:
        """The texts of each class, under the commonest of them."""
        counts = {text: spellings.total() for text, spellings in self._spellings.items()}
        groups = defaultdict(list)
        for text, level in merged(counts, self._keep_case).items():
            groups[level].append(text)
        return groups

    @property
    def levels(self) -> list[str]:
        """The classes as `Cells.text` gives them, in the order of their indices."""
        levels = sorted(self._groups)
        if self._words:
            return levels
        return [levels[at] for at in np.argsort(Cells(pa.array(levels)).numbers, kind="stable")]

    @property
    def not_in_training(self) -> list[str]:
        """Every text of the classes that training lacks."""
        groups = self._groups
        lacking = (
            groups[each] for each in self.levels if self._in_training.isdisjoint(groups[each])
        )
        return [text for group in lacking for text in group]

    def classes(self) -> Classes:
        spellings = [self._spellings[level].most_common(1)[0][0] for level in self.levels]
        labels = [each.strip() if isinstance(each, str) else each for each in spellings]
        return Classes(column=self.column, labels=labels if self._typed else _parse_labels(labels))

    def findings(self, declared: Task | None) -> Iterator[Finding]:
        """For a target that holds classes."""
        yield from self._merged_spellings()
        distinct = len(self._spellings)
        if not declared and not self._words and distinct > 2:
            yield _task_inferred(self.column, distinct)

    def _merged_spellings(self) -> Iterator[Finding]:
        groups = self._groups.values()
        classes = (sum((self._spellings[text] for text in group), Counter()) for group in groups)
        varied = [each for each in classes if len(each) > 1]
        if rows := sum(each.total() - max(each.values()) for each in varied):
            shown = "; ".join(listing(each, 4) for each in varied[:3])
            message = (
                f"In {counted(rows, 'row')}, {self.column!r} spells a class in another way. "
                f"These are taken as one: {shown}{'; and more' if varied[3:] else ''}."
            )
            if any(len({text.lower() for text in group}) < len(group) for group in groups):
                message += " If case tells them apart, list the column in data.match_case."
            yield counting(rows, note("classes-merged", message))


def is_classification(targets: list[TargetStats], task: Task | None) -> bool:
    """Several targets are always a regression."""
    if len(targets) == 1:
        return targets[0].task(task) == "classification"
    for target in targets:
        target.require_values()
    return False


def encode_targets(targets: list[Cells], levels: list[str] | None) -> NDArray[Any]:
    """Class indices or, without `levels`, a column of values for each target."""
    if levels:
        return targets[0].codes(levels)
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


def rare_class_warning(labels: list[str]) -> Finding:
    return warning(
        "rare-class",
        f"Training would lack some classes, so it takes all their examples: {listing(labels)}.",
    )


def _parse_labels(labels: list[Label]) -> list[Label]:
    """Convert text labels to booleans or numbers, if that keeps their exact spelling."""
    parsers: list[Callable[[str], Label]] = [{"True": True, "False": False}.__getitem__, int, float]
    for parse in parsers:
        with suppress(KeyError, ValueError):
            parsed = [parse(str(label)) for label in labels]
            if list(map(str, parsed)) == labels and "inf" not in "".join(map(str, parsed)):
                return parsed
    return labels
