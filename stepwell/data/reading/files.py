"""Which files make up a table: the one that is named, those in a folder, or those of a glob."""

import hashlib
import json
import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from stepwell.data.archives import is_junk
from stepwell.errors import InputError
from stepwell.spec.globs import matching, split_glob
from stepwell.spec.paths import existing_path, user_path
from stepwell.storage.files import files_below

_COMPRESSED = r"(\.(gz|bz2|xz|zst|zip))?"
_TABLE = re.compile(
    rf"(.*\.(csv|tsv|tab|dat|data|parquet|pq|jsonl|ndjson|json|xls[xm]?|ods)|part-[^.]*){_COMPRESSED}",
    re.IGNORECASE,
)
_DOCUMENT = re.compile(
    r"(readme|licen[cs]e)(\.txt)?|.*[-_.]names(\.txt)?|.*\.(info|md|rst|pdf|html?|docx?|md5|sha256)",
    re.IGNORECASE,
)
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class TableFiles(NamedTuple):
    folder: Path
    tables: list[Path]
    others: list[Path]  # files that are neither tables nor metadata

    def name_of(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def fingerprint(self, digests: list[str]) -> str:
        """Of them all, from those of the tables."""
        listed = [*map(self.name_of, self.tables), *digests]
        return hashlib.sha256(json.dumps(listed).encode()).hexdigest()

    def partition_of(self, path: Path) -> dict[str, str]:
        """The columns that Spark and pandas keep in the names of folders, such as year=2024."""
        pairs = (name.partition("=") for name in path.relative_to(self.folder).parts[:-1])
        return {
            unquote(key): "" if value == _NO_VALUE else unquote(value)
            for key, equals, value in pairs
            if key and equals
        }


def table_files(source: str | Path) -> TableFiles:
    folder, pattern = split_glob(user_path(source))
    if not pattern and not existing_path(folder).is_dir():
        return TableFiles(Path(folder).parent, [Path(folder)], [])
    matches = matching(user_path(source))
    below = {path for match in matches for path in files_below(match)}
    found = [p for p in sorted(below) if not is_metadata(p.relative_to(folder).as_posix())]
    named = set(matches)
    tables = [p for p in found if is_table(p.name) or (p in named and not is_document(p.name))]
    if not tables:
        raise _no_table_error(source, bool(pattern))
    return TableFiles(Path(folder), tables, sorted(set(found) - set(tables)))


def _no_table_error(source: str | Path, is_glob: bool) -> InputError:
    if is_glob:
        return InputError(f"No table matches {source}. Check the path.")
    return InputError(
        f"{source} is a folder with no table in it. Name a table's file or, to train on images "
        "in class folders, drop the target."
    )


def is_table(name: str) -> bool:
    return bool(_TABLE.fullmatch(name))


def is_document(name: str) -> bool:
    return bool(_DOCUMENT.fullmatch(name))


def is_metadata(key: str) -> bool:
    """Whether a tool left this file, such as Spark's _SUCCESS or an open workbook's lock."""
    names = PurePosixPath(key).parts
    return any(is_junk(n) or (n.startswith(("_", "~$")) and "=" not in n) for n in names)


def file_stamp(path: Path) -> tuple[int, int]:
    """A file's size and time, which change when it is written to."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns
