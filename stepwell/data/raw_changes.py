"""Whether a run's raw data is still what it began with."""

import os
import random
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import filterfalse, takewhile
from pathlib import Path

from stepwell.data.raw import FEW_FILES, NO_DATA, SMALL_BYTES, Listing, scan
from stepwell.errors import DataChangedError, InputError
from stepwell.spec.loading import SPEC_FILE
from stepwell.spec.paths import is_url
from stepwell.storage import Entry
from stepwell.storage.advice import command_for
from stepwell.storage.files import sha256_of
from stepwell.storage.run import Run

# What editors, file managers and NFS leave behind.
_LITTER = re.compile(
    r"(^|/)(\.ipynb_checkpoints/.*|\.DS_Store|\.nfs\w+|\.#.*|\.~lock.*)$|(\.sw.|~)$"
)
# Where the source is the project itself, its owner goes on working there.
_NO_DATA_OF_A_PROJECT = re.compile(r"\.(py|sh|ipynb|md|ya?ml|toml|html|log|out|err)$|(^|/)\.")

Filter = Callable[[str], object]


def record_listing(run: Run) -> Listing:
    listing = _scan(run)
    if not listing.files:
        raise InputError(f"data.source: there is no file at {listing.source}.")
    summary = listing.summary()
    if not is_url(listing.source) and summary.bytes <= SMALL_BYTES and summary.count <= FEW_FILES:
        listing.checksums = {f.key: sha256_of(Path(listing.path(f.key))) for f in listing.files}
    run.store.write(_key(run), listing.encode())
    return listing


def recorded_listing(run: Run) -> Listing | None:
    return Listing.decode(stored) if (stored := run.store.read(_key(run))) else None


def read_listing(run: Run) -> Listing:
    """Of the run's data, where that is now."""
    recorded = recorded_listing(run)
    if recorded and recorded.source == run.spec.data.source:
        return recorded
    # A resume has uploaded it for a cluster, which keeps no times, or no listing was recorded.
    listing, began_with = _scan(run), run.preprocessed.files
    assert began_with is not None
    summary, has_moved = (
        listing.summary(),
        listing.source != run.first_record.spec["data"]["source"],
    )
    if summary != (
        began_with.replace(fingerprint=summary.fingerprint) if has_moved else began_with
    ):
        raise _changed(run, f"{listing.source} has changed")
    return listing


def require_unchanged(run: Run, listing: Listing, seconds: float | None = None) -> None:
    """With `seconds`, a look at very many files may end before it has seen them all."""
    is_ignored = _ignored(run, listing)
    if seconds is not None and len(listing.files) > FEW_FILES:
        deadline = time.monotonic() + seconds
        signs = () if is_url(listing.source) else _signs_of_change(listing, is_ignored)
        if not any(takewhile(lambda _: time.monotonic() < deadline, signs)):
            return
    if change := next(_changes(listing, _scan(run), is_ignored), None):
        raise _changed(run, change)


def watched_places(run: Run, listing: Listing) -> list[str]:
    """The real paths on a disk at which a write would change the data."""
    top = os.path.realpath(listing.top)
    linked = [os.path.realpath(listing.path(key)) for key in listing.linked]
    if not (listing.is_glob or _is_project(run, listing)):
        return [top, *linked]
    keys = {file.key for file in listing.files}.difference(listing.linked)  # it shares its folder
    return [*(f"{top}/{key}" for key in filterfalse(_ignored(run, listing), keys)), *linked]


def rescue(run: Run, listing: Listing, copy_of: Callable[[str], Path]) -> None:
    """Of a small file that has changed, a trial's copy may be all that is left."""
    is_ignored = _ignored(run, listing)

    def is_intact(path: Path, key: str) -> bool:
        return path.is_file() and sha256_of(path) == listing.checksums[key]

    for key, _, time_ns, _ in listing.files if listing.checksums else ():
        original = Path(listing.path(key))
        if is_ignored(key) or _modified(str(original)) == int(time_ns):
            continue
        if not is_intact(original, key) and is_intact(copy_of(key), key):
            run.store.upload(f"{_rescued(run)}/{key or original.name}", copy_of(key))


def _changes(before: Listing, now: Listing, is_ignored: Filter) -> Iterator[str]:
    old, new = ({file.key: file for file in each.files} for each in (before, now))
    differing = (key for key in old | new if old.get(key) != new.get(key))
    for key in sorted(filterfalse(is_ignored, differing)):
        if key not in old:
            yield f"{now.path(key)} was added"
        elif key not in new:
            yield f"{before.path(key)} was removed"
        elif not _is_same(before, old[key], new[key]):
            yield f"{before.path(key)} was written to"


def _is_same(listing: Listing, old: Entry, new: Entry) -> bool:
    if (old.size, old.tag) == (new.size, new.tag):
        return True
    checksum = listing.checksums.get(old.key) if old.size == new.size else None
    return checksum is not None and checksum == sha256_of(Path(listing.path(old.key)))


def _signs_of_change(listing: Listing, is_ignored: Filter) -> Iterator[bool]:
    """An answer for each request to the disk, the most telling first."""
    times = {file.key: int(file.tag) for file in listing.files}
    known = {*times, *listing.folders, *listing.skipped}

    def differs(key: str) -> bool:
        return _modified(listing.path(key)) != times[key] and not is_ignored(key)

    # A folder's time tells that a file was added, removed or replaced.
    for folder, modified in listing.folders.items():
        yield (now := _modified(listing.path(folder))) is None
        if now != modified:
            names = set(os.listdir(listing.path(folder))) - {*NO_DATA}  # noqa: PTH208
            keys = {f"{folder}/{name}".lstrip("/") for name in names}
            yield not all(map(is_ignored, keys - known))
            yield from map(differs, (key for key in times if key.rpartition("/")[0] == folder))
    files, first = list(times), random.randrange(len(times))  # so that many trials see them all
    yield from map(differs, files[first:] + files[:first])


def _modified(path: str) -> int | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        return os.stat(path).st_mtime_ns  # noqa: PTH116
    return None


def _is_project(run: Run, listing: Listing) -> bool:
    code = run.spec.train.code
    is_above_code = code is not None and Path(code).is_relative_to(listing.source)
    return is_above_code or any(file.key == SPEC_FILE for file in listing.files)


def _ignored(run: Run, listing: Listing) -> Filter:
    is_project = _is_project(run, listing)
    return lambda key: _LITTER.search(key) or (is_project and _NO_DATA_OF_A_PROJECT.search(key))


def _changed(run: Run, change: str) -> DataChangedError:
    if run.store.entries(_rescued(run)):
        change += f". What was there before is saved in {run.store.uri(_rescued(run))}"
    return DataChangedError(
        f"The data is no longer what {run.id} began with: {change}. If the script did that, have "
        "it use $DATA_DIR, and not the data's absolute path. To start anew on the data as it is "
        f"now:\n  {command_for(run.store, 'rerun', run.id)}"
    )


def _rescued(run: Run) -> str:
    return f"{run.prefix}/rescued"


def _scan(run: Run) -> Listing:
    return scan(run.spec.data, str(run.store.path() or ""))


def _key(run: Run) -> str:
    return f"{run.prefix}/listing.json.gz"
