"""Warnings about values that were probably misread: placeholders, units and odd negatives."""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from stepwell.data.reading.cells import Cells
from stepwell.data.reading.table import Chunk
from stepwell.storage.records.base import Finding, warning
from stepwell.storage.records.transform import Numeric, TableInputs, Transform, Values
from stepwell.text import listing

_MIN_DISTINCT = 20
_MIN_REPEATS = 5
_WITH_UNIT = r"^[-+]?\d[\d.,]*\s?[\pL°][\pL°²³/ ]{0,9}$"
_AMOUNT = r"[$€£¥]?\d[\d.,]*"
_NEGATIVE = rf"^(\({_AMOUNT}\)|{_AMOUNT}-)$"  # as accountants write a negative number


def value_findings(sample: Chunk, transform: Transform) -> Iterator[Finding]:
    inputs, target = transform.inputs, transform.target
    assert isinstance(inputs, TableInputs)
    numeric = [column.name for column in inputs.columns if isinstance(column, Numeric)]
    if isinstance(target, Values):
        numeric = [*target.columns, *numeric]
    yield from _numbers_with_units(sample, inputs)
    yield from _accounting_negatives(sample, inputs)
    found = defaultdict(list)
    for name in numeric:
        for value in _placeholders(sample[name].numbers):
            found[value].append(name)
    for value, names in found.items():
        missing = ", ".join([*map(repr, inputs.missing), str(value)])
        message = (
            f"{value} recurs far from the other values of {listing(names, 5)}. If it stands for "
            f"'unknown', set data.missing to [{missing}]."
        )
        if others := [n for n in numeric if n not in names and value in sample[n].numbers]:
            message += f" If it is a true value in {listing(others, 5)}, blank the cells instead."
        yield warning("placeholder-values", message)


def _numbers_with_units(sample: Chunk, inputs: TableInputs) -> Iterator[Finding]:
    def has_units(name: str) -> bool:
        distinct = sample[name].text.drop_null().unique()
        like = pc.match_substring_regex(distinct, _WITH_UNIT)
        units = pc.replace_substring_regex(distinct.filter(like), r"[-+\d.,\s]", "").unique()
        return len(distinct) > _MIN_DISTINCT and pc.mean(like).as_py() > 0.9 and len(units) <= 3

    texts = (
        c for c in inputs.columns if c.kind == "categorical" or getattr(c, "reason", "") == "text"
    )
    if names := [column.name for column in texts if has_units(column.name)]:
        yield warning(
            "numbers-as-text",
            f"Numbers with a unit are text, as in {listing(names, 5)}. To learn from them as "
            "amounts, move the unit to the header.",
        )


def _accounting_negatives(sample: Chunk, inputs: TableInputs) -> Iterator[Finding]:
    def has_negatives(cells: Cells) -> bool:
        words = cells.text.filter(cells.non_numeric) if cells.non_numeric.any() else None
        return words is not None and pc.all(pc.match_substring_regex(words, _NEGATIVE)).as_py()

    used = (c.name for c in inputs.columns if getattr(c, "reason", "") != "dropped")
    if names := [name for name in used if has_negatives(sample[name])]:
        yield warning(
            "numbers-as-text",
            f"Cells like (12) or 12- are no numbers, as in {listing(names, 5)}. If they are "
            "negative amounts, write -12.",
        )


def _placeholders(numbers: NDArray[np.float64]) -> Iterator[int]:
    """Outlying, repeated extremes that look like -200, -99 or 9999."""
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if len(values) < _MIN_DISTINCT:
        return
    for end, rest in ((0, values[1:]), (-1, values[:-1])):
        gap, extent = abs(values[end] - rest[end]), rest[-1] - rest[0]
        apart = gap > extent or values[end] < 0 <= rest[0]
        like = r"-(9+|[1-9]0{2,})" if end == 0 else "9{2,}"
        if apart and counts[end] >= _MIN_REPEATS and re.fullmatch(like, f"{values[end]:.12g}"):
            yield int(values[end])
