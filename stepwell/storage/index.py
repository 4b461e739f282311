"""What readers have worked out about each run, kept so that the next reader need not.

An index is never the only place that knows anything. One that is missing or damaged is made anew.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

from stepwell.errors import StepwellError
from stepwell.storage import Store, in_parallel, retry
from stepwell.storage.records.base import Record
from stepwell.version import VERSION

_MIN_RUNS = 20  # fewer are read quickly enough

Value = TypeVar("Value")


class Index(Record, Generic[Value]):
    KIND = "index"

    release: str  # another may work things out differently
    runs: dict[str, Value]


def indexed(
    store: Store,
    name: str,
    kind: type[Value],
    read: Callable[[str], Value | None],
    stale: Callable[[dict[str, Value]], list[str]] = lambda _: [],
) -> dict[str, Value]:
    """A value for each run's id. It is `read` unless the index has one that is not `stale`."""
    index: Any = Index[kind]  # type: ignore[valid-type]
    ids, key = store.children("runs"), f"index/{name}.json"
    is_large, stored = len(ids) >= _MIN_RUNS, {}
    with suppress(StepwellError, OSError):
        if is_large and (found := index.find(store, key)) and found.release == VERSION:
            stored = found.runs
    values = {id: stored[id] for id in ids if id in stored}
    unknown = [*stale(values), *(id for id in ids if id not in values)]
    values |= zip(unknown, in_parallel(read, unknown), strict=True)
    values = {id: value for id, value in values.items() if value is not None}
    if is_large and values != stored:
        with suppress(StepwellError, OSError), retry.once():  # the store may be read-only
            store.write(key, index(release=VERSION, runs=values).encode())
    return values
