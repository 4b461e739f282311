"""Files and rows in raw data's test folder that are copies of others outside it."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path

from stepwell.data.raw import TEST_FOLDER, Listing
from stepwell.spec.paths import is_url
from stepwell.storage import Entry
from stepwell.storage.records.base import Finding, warning
from stepwell.text import counted

_MIN_BYTES = 100  # a shorter file, such as a picture's label, is often like another
_MAX_FILES, _SAMPLE_BYTES = 10_000, 4096
_TABLES = (".csv", ".tsv", ".jsonl")
_MAX_TEST_BYTES, _MAX_OTHER_BYTES = 16 << 20, 64 << 20
_MIN_ROW_BYTES, _MIN_SHARE = 20, 0.01  # short rows, and a few long ones, are alike by chance
# Each split may have the same one of these.
_DESCRIBES = re.compile(
    r"(^|/)(\.|(readme|licen[cs]e|classes|vocab|schema|dataset_info|state|meta(data)?)\b)[^/]*$",
    re.IGNORECASE,
)


def copies_in_test(listing: Listing) -> list[Finding]:
    files = [f for f in listing.files if f.size >= _MIN_BYTES and not _DESCRIBES.search(f.key)]
    in_bucket = is_url(listing.source)
    if copies := _by_checksum(files) if in_bucket else _by_content(listing, files):
        count, example = counted(len(copies), "test file"), min(copies)
        found = f"a copy of {count}: {example} is the same as {copies[example]}"
    elif in_bucket or not (found := _shared_rows(listing, files)):
        return []
    message = f"The training data holds {found}. That flatters the test scores. Remove the copies."
    return [warning("duplicates", message)]


def _by_checksum(files: list[Entry]) -> dict[str, str]:
    """A bucket lists them, so nothing is fetched. One that has none gives the time instead."""
    summed = [file for file in files if file.tag != str(file.modified)]
    copies: dict[str, str] = {}
    for group in _groups(summed, lambda file: (file.size, file.tag)):
        original = next(filterfalse(is_test, group))
        copies |= {file.key: original.key for file in filter(is_test, group)}
    return copies


def _by_content(listing: Listing, files: list[Entry]) -> dict[str, str]:
    """Only files of equal size are opened, and only so many."""
    files = _with_a_match(files, lambda file: file.size)
    if len(files) > _MAX_FILES:  # all may have one size
        named = _with_a_match(files, lambda file: (file.size, file.key.rpartition("/")[2]))
        files = named[:_MAX_FILES]
    copies = {}
    with suppress(OSError):  # a trial tells of a file that is gone or cannot be read
        for group in _groups(files, lambda file: (file.size, _sample(listing, file))):
            original = next(filterfalse(is_test, group)).key
            for file in filter(is_test, group):
                if filecmp.cmp(listing.path(file.key), listing.path(original), shallow=False):
                    copies[file.key] = original
    return copies


def _shared_rows(listing: Listing, files: list[Entry]) -> str:
    """What to say if a table outside the test folder has many lines of the tables in it."""
    tables = [file for file in files if file.key.lower().endswith(_TABLES)]
    tests = _rows(listing, list(filter(is_test, tables)), _MAX_TEST_BYTES)
    wanted = {row for _, rows in tests for row in rows if len(row) >= _MIN_ROW_BYTES}
    others = list(filterfalse(is_test, tables)) if wanted else []
    shared, example = set[bytes](), ""
    for key, rows in _rows(listing, others, _MAX_OTHER_BYTES):
        if common := wanted.intersection(rows):
            shared, example = shared | common, example or key
    if not shared or len(shared) < _MIN_SHARE * len(wanted):
        return ""
    return f"{len(shared):,} of {counted(len(wanted), 'test row')}, as in {example}"


def _rows(listing: Listing, files: list[Entry], budget: int) -> Iterator[tuple[str, list[bytes]]]:
    """Each file's first lines, without the header, which all splits share."""
    for file in files[:_MAX_FILES]:
        size = min(file.size, budget)
        budget -= size
        with suppress(OSError), Path(listing.path(file.key)).open("rb") as opened:
            yield file.key, opened.read(size).splitlines()[1:]


def is_test(file: Entry) -> bool:
    return file.key.startswith(f"{TEST_FOLDER}/")


def _groups(files: list[Entry], key: Callable[[Entry], Hashable]) -> list[list[Entry]]:
    """Those that have files both in the test folder and outside it."""
    groups = defaultdict(list)
    for file in files:
        groups[key(file)].append(file)
    return [group for group in groups.values() if len(set(map(is_test, group))) == 2]


def _with_a_match(files: list[Entry], key: Callable[[Entry], Hashable]) -> list[Entry]:
    return [file for group in _groups(files, key) for file in group]


def _sample(listing: Listing, file: Entry) -> int:
    """From the middle, since headers are alike."""
    with Path(listing.path(file.key)).open("rb") as opened:
        opened.seek(max(0, file.size - _SAMPLE_BYTES) // 2)
        return hash(opened.read(_SAMPLE_BYTES))
