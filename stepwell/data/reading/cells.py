"""One column's raw values, seen as text or as numbers.

CSV text, typed Parquet and a DataFrame all pass through here, so that the same value means the
same thing whichever way it arrives.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stepwell.data.parallel import cached
from stepwell.data.reading import categories
from stepwell.data.reading.numbers import NO_TEXT, narrowed, parse_numbers, try_cast, without_unit

# "None" and "Na" are absent on purpose: they are a common category and an element.
MISSING_MARKERS = (
    *("", "?", "NA", "N/A", "n/a", "NaN", "nan", "NaT", "NULL", "null", "<NA>", "\\N"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!"),
)
MAX_EXACT_INT = 2**53


class Cells:
    def __init__(
        self,
        raw: pa.Array,
        missing: Sequence[str] = (),
        decimal: str = ".",
        markers: Sequence[str] = MISSING_MARKERS,
        unit: str | None = None,
        literal: bool = False,
    ) -> None:
        """`unit` is taken off the numbers. For `literal`, see `TableInputs.spelling`."""
        if isinstance(raw, pa.ChunkedArray):
            raw = raw.chunk(0) if raw.num_chunks == 1 else raw.combine_chunks()
        if pa.types.is_dictionary(raw.type):
            raw = raw.dictionary_decode()
        if pa.types.is_duration(raw.type):  # in seconds, whichever unit it was saved in
            raw = pa.array(raw.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"))
        self._saved_as = raw.type
        if pa.types.is_float16(raw.type):  # Arrow can do little with these
            raw = raw.cast(pa.float32())
        if unit and not pa.types.is_primitive(raw.type):
            raw = without_unit(pc.utf8_trim_whitespace(as_text(raw)), unit)
        self.raw = raw
        self._literal = literal
        self._missing = list(missing)
        self._decimal = decimal
        self._markers = markers

    @classmethod
    def of(cls, texts: Sequence[str], decimal: str = ".") -> "Cells":
        return cls(pa.array(texts, pa.string()), decimal=decimal)

    def __len__(self) -> int:
        return len(self.raw)

    @cached
    def blank(self) -> NDArray[np.bool_]:
        if self._fast_numbers is not None:
            blank = np.isnan(self._fast_numbers)
        else:
            blank = _mask(pc.is_null(self.raw, nan_is_null=True))
            blank |= False if self._holds_numbers else self._is_marker
        if self._missing:  # -200 also stands for -200.0, and inf for a typed infinity
            listed = pa.array(map(_as_number, self._missing), pa.float64())
            if pa.types.is_floating(self.raw.type):  # float32 holds -999.9 as -999.90002
                listed = listed.cast(self._saved_as, safe=False).cast(pa.float64())
            blank |= np.isin(self._all_numbers, listed.to_numpy())
        return blank

    @cached
    def numbers(self) -> NDArray[np.float64]:
        """NaN where a cell is blank or not a finite number."""
        if self._fast_numbers is not None and not self._missing:
            return self._fast_numbers
        return np.where(self.blank | np.isinf(self._all_numbers), np.nan, self._all_numbers)

    @cached
    def text(self) -> pa.Array:
        """Null where blank. 1.0 reads "1", and TRUE reads "true", however they were saved."""
        text = pc.if_else(self.blank, NO_TEXT, self._trimmed).dictionary_encode()
        whole = rf"^(-?\d+){re.escape(self._decimal)}0+$"
        distinct = pc.replace_substring(_nfc(text.dictionary), "\u00a0", " ")
        distinct = distinct if self._literal else narrowed(distinct)
        distinct = pc.replace_substring_regex(distinct, whole, r"\1")
        lower = pc.ascii_lower(distinct)
        distinct = pc.if_else(pc.is_in(lower, pa.array(["true", "false"])), lower, distinct)
        return distinct.take(text.indices)

    @property
    def non_numeric(self) -> NDArray[np.bool_]:
        """True where a cell is neither blank nor a finite number."""
        return np.isnan(self.numbers) & ~self.blank

    @property
    def truths(self) -> NDArray[np.float64]:
        """1 for true and 0 for false, and else NaN."""
        codes = self.codes(["false", "true"])
        return np.where(codes < 0, np.nan, codes)

    @property
    def markers_found(self) -> set[str]:
        """The standard markers for a missing value, such as NA, that occur in this column."""
        if self._holds_numbers or not self.blank.any():
            return set()
        return set(self._trimmed.filter(self.blank).unique().to_pylist()) & {*self._markers} - {""}

    def keeping(self, words: Sequence[str]) -> "Cells":
        """The same cells, in which these markers count as text and not as missing."""
        markers = [marker for marker in self._markers if not marker or marker not in words]
        if not words:
            return self
        return Cells(self.raw, self._missing, self._decimal, markers, literal=self._literal)

    def among(self, texts: Sequence[str]) -> NDArray[np.bool_]:
        return _mask(pc.is_in(self.text, pa.array(texts, pa.string())))

    def codes(self, levels: Sequence[str]) -> NDArray[np.int64]:
        """Each cell's index in `levels`, or -1."""
        known = pa.array(levels, pa.string())
        found = np.array(pc.index_in(self.text, known).fill_null(-1), dtype=np.int64)
        if (found[~self.blank] < 0).any():
            # pandas and spreadsheets turn the code 007 into 7, and 1.50 into 1.5.
            numbers = pa.array(Cells(known, decimal=self._decimal, literal=self._literal).numbers)
            by_number = np.array(pc.index_in(pa.array(self.numbers), numbers).fill_null(-1))
            found = np.where((found < 0) & (np.abs(self.numbers) < MAX_EXACT_INT), by_number, found)
            if (unknown := (found < 0) & ~self.blank).any():
                found[unknown] = self._respelt_codes(unknown, levels)
        return found

    def _respelt_codes(self, cells: NDArray[np.bool_], levels: Sequence[str]) -> NDArray[np.int64]:
        encoded = self.text.filter(cells).dictionary_encode()
        texts = encoded.dictionary.to_pylist()
        codes = np.array(categories.truth_codes(texts, levels))
        if not self._literal:
            codes = np.maximum(codes, categories.respelt_codes(texts, levels))
        return codes.take(np.asarray(encoded.indices))

    @property
    def _holds_numbers(self) -> bool:
        return bool(pa.types.is_integer(self.raw.type) or pa.types.is_floating(self.raw.type))

    @cached
    def _trimmed(self) -> pa.Array:
        return pc.utf8_trim_whitespace(as_text(self.raw))

    @cached
    def _is_marker(self) -> NDArray[np.bool_]:
        return _mask(pc.is_in(self._trimmed, pa.array([*self._markers, *self._missing])))

    @cached
    def _fast_numbers(self) -> NDArray[np.float64] | None:
        """The fast path for cells that are all empty or finite numbers. Else None."""
        numbers: NDArray[np.float64]
        if self.raw.type == pa.float64():
            numbers = self.raw.to_numpy(zero_copy_only=False)
            return None if np.isinf(numbers).any() else numbers
        if not pa.types.is_string(self.raw.type):
            return None
        is_filled = pc.binary_length(self.raw).cast(pa.bool_())
        filled = pc.if_else(is_filled, self.raw, NO_TEXT) if is_filled.false_count else self.raw
        if cast := try_cast(filled, self._decimal):
            numbers = cast.to_numpy(zero_copy_only=False)
            if np.count_nonzero(np.isfinite(numbers)) == len(cast) - cast.null_count:
                return numbers
        return None

    @cached
    def _all_numbers(self) -> NDArray[np.float64]:
        if self._fast_numbers is not None:
            return self._fast_numbers
        if self._holds_numbers:
            numbers = self.raw.cast(pa.float64(), safe=False)
        else:
            is_marker, text = self._is_marker, self._trimmed
            filled = pc.if_else(is_marker, NO_TEXT, text) if is_marker.any() else text
            numbers = parse_numbers(filled, self._decimal, self._literal)
        return np.asarray(numbers.to_numpy(zero_copy_only=False), dtype=np.float64)


@cache
def _as_number(text: str) -> float:
    return float(parse_numbers(pa.array([text.strip()]), ".").to_numpy(zero_copy_only=False)[0])


def _mask(flags: pa.Array) -> NDArray[np.bool_]:
    return np.array(flags, dtype=np.bool_)


def _nfc(text: pa.Array) -> pa.Array:
    """Normalise Unicode, so that each accented letter has one spelling."""
    if pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        return text
    return pa.array([unicodedata.normalize("NFC", each) for each in text.to_pylist()], pa.string())


def widened(raw: pa.Array, kind: pa.DataType, missing: Sequence[str]) -> pa.Array:
    """Blanks are marked first, since a float32's -999.9 is another number as a float64."""
    wide = raw.cast(kind, safe=False)
    if missing and pa.types.is_floating(raw.type) and raw.type != kind:
        return pc.if_else(Cells(raw, missing).blank, None, wide)
    return wide


def as_text(raw: pa.Array) -> pa.Array:
    if pa.types.is_floating(raw.type):
        wide = raw.cast(pa.float64())
        whole = pc.and_(pc.equal(wide, pc.floor(wide)), pc.less(pc.abs(wide), float(MAX_EXACT_INT)))
        digits = pc.if_else(whole, wide, 0.0).cast(pa.int64()).cast(pa.string())
        return pc.if_else(whole, digits, raw.cast(pa.string()))
    if pa.types.is_timestamp(raw.type):
        in_utc = raw.cast(pa.timestamp(raw.type.unit)).cast(pa.string())
        return pc.replace_substring_regex(in_utc, r"( 00:00:00)?(\.0+)?$", "")
    if pa.types.is_time(raw.type):
        return pc.replace_substring_regex(raw.cast(pa.string()), r"\.0+$", "")
    try:
        return raw.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # lists, structs and bytes
        return pa.array(
            [None if cell is None else repr(cell) for cell in raw.to_pylist()], "string"
        )
