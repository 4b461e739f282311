"""Numbers that stand for a blank, such as -200 or 999, far from a column's other values."""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from stepwell.data.parallel import parallel_map
from stepwell.data.reading.chunks import Chunk
from stepwell.errors import InputError
from stepwell.spec import Data
from stepwell.storage.records.base import Finding, note
from stepwell.storage.records.dataset import counting
from stepwell.storage.records.transform import Spelling
from stepwell.text import listing

_MIN_DISTINCT, _MANY_DISTINCT = 5, 20
_MIN_REPEATS = 3
_WIDE_GAP = 5  # times the range of the other values, where those are few


def find_placeholders(sample: Chunk, data: Data, classifying: bool) -> dict[str, list[str]]:
    """An input gets a flag in their place, so it loses nothing. A target would lose rows."""

    def of(name: str) -> list[str]:
        return [each for each in _outliers(sample[name].numbers) if each not in data.not_missing]

    for name in [] if classifying else data.targets:
        for value in of(name):
            raise InputError(
                f"{value} recurs far from the other values of the target {name!r}. If it stands "
                f"for 'unknown', set data.missing to [{_with(data.missing, value)}]. If it is a "
                f"true value, set data.not_missing to [{_with(data.not_missing, value)}]."
            )
    apart = {*data.targets, *data.drop, *data.roles.values()}
    inputs = (name for name in sample.table.column_names if name not in apart)
    numeric = (name for name in inputs if data.types.get(name, "numeric") == "numeric")
    found = parallel_map(lambda name: (name, of(name)), numeric)
    return {name: values for name, values in found if values}


def placeholder_findings(spelling: Spelling) -> Iterator[Finding]:
    found = spelling.placeholders
    for value in sorted({value for values in found.values() for value in values}):
        names = [name for name, values in found.items() if value in values]
        message = (
            f"{value} recurs far from the other values of {listing(names, 5)}, so it counts as "
            "missing there. If it is a true value, list it in data.not_missing."
        )
        yield counting(len(names), note("placeholder-values", message))


def _with(listed: list[str], value: str) -> str:
    return ", ".join([*map(repr, listed), value])


def _outliers(numbers: NDArray[np.float64]) -> Iterator[str]:
    numbers = numbers[~np.isnan(numbers)]
    for end, like in ((np.min, r"-(9+(\.9+)?|[1-9]0{2,})"), (np.max, r"9{2,}(\.9+)?")):
        if not len(numbers) or not re.fullmatch(like, text := f"{end(numbers):.12g}"):
            continue
        value = end(numbers)
        rest = np.unique(numbers[numbers != value])
        if len(rest) + 1 < _MIN_DISTINCT or (numbers == value).sum() < _MIN_REPEATS:
            continue
        gap, is_many = np.abs(rest - value).min(), len(rest) + 1 >= _MANY_DISTINCT
        if gap > np.ptp(rest) * (1 if is_many else _WIDE_GAP) or (is_many and value < 0 <= rest[0]):
            yield text
