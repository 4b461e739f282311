"""Which encoding the bytes of a user's text are in."""

import re
from collections.abc import Sequence

WESTERN = "cp1252"
# What Excel and Notepad write around the world, and then what older systems do.
CODE_PAGES = (
    *(WESTERN, "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("cp932", "gbk", "cp949", "cp950"),
    *("mac-roman", "cp850", "iso8859-2", "cp866", "koi8-r", "euc-jp"),
)
ZIP_CODE_PAGES = ("cp437", "cp850", "cp852", "cp866", "cp874", "cp932", "gbk", "cp949", "cp950")
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# A few Western words also fit other code pages: Größe is valid Chinese. So another one must be
# well ahead of these. tests/data/test_code_pages.py measures what that gains and costs.
_USUAL, _FACTOR, _LEAD = (WESTERN, "cp437"), 2, 0.05
_BETWEEN_WORDS = bytes.maketrans(bytes(range(0x40)), b" " * 0x40)  # no half of a character is these
_SIGN = re.compile(rb"[@-~]?[\x80-\xff]|[\x80-\xff][@-~]")  # £, m² and °C are of no language


def encoding_of(sample: bytes, code_pages: Sequence[str] = CODE_PAGES) -> str:
    """The form of Unicode that `sample` is in, or else the likeliest of the code pages."""
    import chardet

    is_choice = len(code_pages) > 1 and not sample.isascii()
    if is_choice and b"\0" not in sample:  # UTF-16 cannot be cut into words
        sample = _telling_words(sample)
    ranking = chardet.detect_all(
        sample,
        ignore_threshold=True,
        max_bytes=len(sample) + 1,
        include_encodings=(*_UNICODE, *(code_pages if is_choice else ())),
        no_match_encoding=None,
        empty_input_encoding=None,
        compat_names=False,
    )
    scores = {each["encoding"] or code_pages[0]: each["confidence"] for each in ranking}
    if is_choice and (usual := code_pages[0]) in _USUAL:
        scores[usual] = _FACTOR * scores.get(usual, 0) + _LEAD
    return max(scores, key=scores.__getitem__)


def code_pages_for(text: str) -> Sequence[str]:
    """Those in which the text can be written, if there are any."""
    able = [page for page in CODE_PAGES if text.encode(page, "ignore").decode(page) == text]
    return able or CODE_PAGES


def _telling_words(sample: bytes) -> bytes:
    """Each word that is not ASCII, once. Numbers, plain words and repeats would drown them."""
    spaced = sample.translate(_BETWEEN_WORDS)
    words = (word for word in dict.fromkeys(spaced.split()) if not word.isascii())
    text = b"".join(b" " + word for word in words if not _SIGN.fullmatch(word))
    return text + b" " if text and spaced.endswith(b" ") else text  # a character may be cut off
