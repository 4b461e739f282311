"""Numbers that stand for a blank, such as -200 or 999, far from a column's other values."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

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
_MIN_COLUMNS = 2  # in which a placeholder is plain to see, for it to be the table's own
_WIDE_GAP = 5  # times the range of the other values, where those are few or have a long tail


class _Outlier(NamedTuple):
    text: str
    recurs: bool
    may_be_cap: bool


def find_placeholders(sample: Chunk, data: Data, classifying: bool) -> dict[str, list[str]]:
    """An input gets a flag in their place. A target would lose rows, so it takes more evidence."""

    def of(name: str) -> list[_Outlier]:
        found = _outliers(sample[name].numbers)
        return [each for each in found if each.text not in data.not_missing]

    apart = {*data.targets, *data.drop, *data.roles.values()}
    inputs = (name for name in sample.table.column_names if name not in apart)
    numeric = (name for name in inputs if data.types.get(name, "numeric") == "numeric")
    outliers = dict(parallel_map(lambda name: (name, of(name)), numeric))
    plain = {
        name: [each.text for each in found if each.recurs and not each.may_be_cap]
        for name, found in outliers.items()
    }
    columns = Counter(text for texts in plain.values() for text in texts)
    usual = {text for text, count in columns.items() if count >= _MIN_COLUMNS}
    for name in [] if classifying else data.targets:
        outliers[name] = of(name)
        for each in outliers[name]:
            if each.recurs and each.text not in usual:
                raise _doubtful_target(name, each.text, data)
    placeholders = {
        name: [each.text for each in found if each.text in (*usual, *plain.get(name, ()))]
        for name, found in outliers.items()
    }
    return {name: texts for name, texts in placeholders.items() if texts}


def placeholder_findings(spelling: Spelling) -> Iterator[Finding]:
    found = spelling.placeholders
    for value in sorted({value for values in found.values() for value in values}):
        names = [name for name, values in found.items() if value in values]
        message = (
            f"{value} recurs far from the other values of {listing(names, 5)}, so it counts as "
            "missing there. If it is a true value, list it in data.not_missing."
        )
        yield counting(len(names), note("placeholder-values", message))


def _doubtful_target(name: str, value: str, data: Data) -> InputError:
    missing, true = (", ".join([*map(repr, x), value]) for x in (data.missing, data.not_missing))
    return InputError(
        f"{value} recurs far from the other values of the target {name!r}. If it stands "
        f"for 'unknown', set data.missing to [{missing}]. If it is a "
        f"true value, set data.not_missing to [{true}]."
    )


def _outliers(numbers: NDArray[np.float64]) -> Iterator[_Outlier]:
    numbers = numbers[~np.isnan(numbers)]
    for end, like in ((np.min, r"-(9+(\.9+)?|[1-9]0{2,})"), (np.max, r"9{2,}(\.9+)?")):
        if not len(numbers) or not re.fullmatch(like, text := f"{end(numbers):.12g}"):
            continue
        value = end(numbers)
        rest = np.unique(numbers[numbers != value])
        if len(rest) + 1 < _MIN_DISTINCT:
            continue
        gap, is_many = np.abs(rest - value).min(), len(rest) + 1 >= _MANY_DISTINCT
        if gap > np.ptp(rest) * (1 if is_many else _WIDE_GAP) or (is_many and value < 0 <= rest[0]):
            recurs = (numbers == value).sum() >= _MIN_REPEATS
            yield _Outlier(text, recurs, bool(value > 0 and gap <= _reach(rest)))


def _reach(distinct: NDArray[np.float64]) -> float:
    """How far beyond these a true value may lie. Amounts of money have a long tail, ages none."""
    middle = np.median(distinct)
    skew = (distinct[-1] - middle) / (middle - distinct[0])
    return float(np.ptp(distinct) * min(skew, _WIDE_GAP))
