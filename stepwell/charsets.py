"""Which encoding the bytes of a user's text are in."""

WESTERN = "cp1252"
# Among code pages a detector is often wrong, given only the few words of a table: it takes Größe
# for Chinese. So it is asked only about Unicode, which bytes do show.
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")


def encoding_of(sample: bytes, code_page: str | None = None) -> str:
    """The form of Unicode that `sample` is in, or else `code_page`."""
    import chardet

    found = chardet.detect(
        sample,
        max_bytes=len(sample) + 1,
        include_encodings=_UNICODE,
        no_match_encoding=None,
        compat_names=False,
    )
    return found["encoding"] or code_page or WESTERN
