"""Files in raw data's test folder that are copies of files outside it."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path

from stepwell.data.raw import TEST_FOLDER, Listing
from stepwell.spec.paths import is_url
from stepwell.storage import Entry
from stepwell.storage.records.base import Finding, warning
from stepwell.text import counted

_MIN_BYTES = 100  # a shorter file, such as a picture's label, is often like another
_MAX_FILES, _SAMPLE_BYTES = 10_000, 4096
# Each split may have the same one of these.
_DESCRIBES = re.compile(
    r"(^|/)(\.|(readme|licen[cs]e|classes|vocab|schema|dataset_info|state|meta(data)?)\b)[^/]*$",
    re.IGNORECASE,
)


def copies_in_test(listing: Listing) -> list[Finding]:
    """Only files of equal size are opened, and only so many."""
    if is_url(listing.source):
        return []
    files = [f for f in listing.files if f.size >= _MIN_BYTES and not _DESCRIBES.search(f.key)]
    files = _with_a_match(files, lambda file: file.size)
    if len(files) > _MAX_FILES:  # all may have one size
        named = _with_a_match(files, lambda file: (file.size, file.key.rpartition("/")[2]))
        files = named[:_MAX_FILES]
    copies = {}
    with suppress(OSError):  # a trial tells of a file that is gone or cannot be read
        for group in _groups(files, lambda file: (file.size, _sample(listing, file))):
            original = next(file.key for file in group if not is_test(file))
            for file in filter(is_test, group):
                if filecmp.cmp(listing.path(file.key), listing.path(original), shallow=False):
                    copies[file.key] = original
    if not copies:
        return []
    message = (
        f"The training data holds a copy of {counted(len(copies), 'test file')}: {min(copies)} is "
        f"the same as {copies[min(copies)]}. That flatters the test scores. Remove the copies."
    )
    return [warning("duplicates", message)]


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
