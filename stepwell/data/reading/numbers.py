"""Numbers as people write them: 1,234.5, $12, 40%, (12), 12 kg or １２."""  # noqa: RUF002

import re
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

NO_TEXT = pa.scalar(None, pa.string())
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_WORD_OR_DATE = r"^[A-Za-z]|^\d+[-/:]\d"
_PROBE_CELLS = 100
_AMOUNT = r"(?:[$€£¥] ?)?[\d.,][\d.,' \x{a0}\x{202f}]*[$€£¥%]?"
_ACCOUNTING = rf"^(?:(?:[$€£¥] ?)?\( ?({_AMOUNT}) ?\)|({_AMOUNT})-)$"
_FULL_WIDTH = r"^[\x{ff04}-\x{ff1a}\x{ffe5}\x{3000}\x{2212} -:]*[\x{ff04}-\x{ff1a}\x{ffe5}]\PL*$"
_NARROW = {0x3000: " ", 0xFFE5: "¥"} | {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}


def try_cast(text: pa.Array, decimal: str) -> pa.Array | None:
    """The fast path, for text in which every cell is a plain number."""
    if decimal == ".":
        with suppress(pa.ArrowInvalid):
            text[:_PROBE_CELLS].cast(pa.float64())  # a cast that fails is slow for each word
            return text.cast(pa.float64())
    return None


def parse_numbers(text: pa.Array, decimal: str, literal: bool = False) -> pa.Array:
    """Null where a cell is no number. If `literal`, neither (12) nor full-width digits are one."""
    if cast := try_cast(text, decimal):
        return cast
    encoded = text.dictionary_encode()
    text = encoded.dictionary
    if pc.all(pc.match_substring_regex(text, _WORD_OR_DATE)).as_py():
        return pa.nulls(len(encoded), pa.float64())
    if not literal:
        text = pc.replace_substring_regex(narrowed(text), _ACCOUNTING, r"-\1\2")
    text = pc.replace_substring(text, "\u2212", "-")
    text = pc.replace_substring_regex(text, r"^([-+]?)[$€£¥] ?|[ \x{a0}]?[$€£¥%]$", r"\1")
    group = r"[.' \x{a0}\x{202f}]" if decimal == "," else r"[,' \x{a0}\x{202f}]"
    grouped = rf"^[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+({re.escape(decimal)}\d*)?$"
    ungrouped = pc.replace_substring_regex(text, group, "")
    text = pc.if_else(pc.match_substring_regex(text, grouped), ungrouped, text)
    text = pc.replace_substring(text, decimal, ".")
    numbers = pc.if_else(pc.match_substring_regex(text, _NUMBER), text, NO_TEXT)
    return numbers.cast(pa.float64()).take(encoded.indices)


def narrowed(text: pa.Array) -> pa.Array:
    """Numbers and dates that were typed in full-width digits, in ordinary ones."""
    if pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        return text
    wide = pc.match_substring_regex(text, _FULL_WIDTH)
    narrow = [each.translate(_NARROW) for each in text.filter(wide).to_pylist()]
    return pc.replace_with_mask(text, wide, pa.array(narrow, text.type))


def split_units(text: pa.Array) -> pa.Array:
    """The `amount` and the `unit` of cells such as 12 kg, and null for any other cell."""
    amount = r"[-+\x{2212}(]?[.,]?\pN[\pN.,' \x{a0}\x{202f}]*?\)?"
    unit = r"[\pL°][\pL°²³/. ]{0,9}[23]?"
    text = pc.replace_substring_regex(text, r"^(USD|EUR|GBP|CHF|JPY) ?(.+)", r"\2 \1")
    return pc.extract_regex(text, rf"^(?P<amount>{amount})[ \x{{a0}}\x{{202f}}]?(?P<unit>{unit})$")


def unit_names(units: pa.Array) -> pa.Array:
    """One spelling for kg, Kg and kgs. Only a word loses its case, since mW is no MW."""
    word = pc.match_substring_regex(units, r"^(\pL{3,}\.?|(?i:kg|km|cm|lb|oz|ft|ml))$")
    singular = pc.replace_substring_regex(pc.utf8_lower(units), r"^(\pL{2,}?)s?\.?$", r"\1")
    return pc.if_else(word, singular, units)


def without_unit(text: pa.Array, unit: str) -> pa.Array:
    """A cell with another unit stays as it is, and so is no number."""
    encoded = text.dictionary_encode()
    parts = split_units(encoded.dictionary)
    fits = pc.equal(unit_names(pc.struct_field(parts, "unit")), unit).fill_null(False)
    bare = pc.if_else(fits, pc.struct_field(parts, "amount"), encoded.dictionary)
    return bare.take(encoded.indices)
