"""Which encoding the bytes of a user's text are in."""

from collections.abc import Sequence

WESTERN = "cp1252"
_WINDOWS = (*(f"cp{page}" for page in range(1250, 1258)), "cp874", "cp932", "gbk", "cp949", "cp950")
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")


def encoding_of(sample: bytes, code_pages: Sequence[str] = (WESTERN,)) -> str:
    """The form of Unicode that `sample` is in, or else the likeliest of the code pages.

    Given them all, a detector misreads a fifth of small Western tables: it takes £5 for Polish.
    """
    import chardet

    choice = code_pages if len(code_pages) > 1 and not sample.isascii() else ()
    found = chardet.detect(
        sample,
        max_bytes=len(sample) + 1,
        include_encodings=(*_UNICODE, *choice),
        no_match_encoding=None,
        compat_names=False,
    )
    return found["encoding"] or code_pages[0]


def code_pages_for(text: str) -> Sequence[str]:
    """The Western one, or those in which the text can be written if that cannot."""
    able = [page for page in _WINDOWS if text.encode(page, "ignore").decode(page) == text]
    return able if able and WESTERN not in able else [WESTERN]
