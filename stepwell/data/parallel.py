"""Processing a stream on all the cores that this process may use."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_MAX_THREADS = 16  # each holds a chunk in memory, and one reader cannot feed more
_is_worker = ContextVar("is_worker", default=False)


def cores() -> int:
    """Within the process's affinity, its cgroup's quota and its Slurm allocation."""
    import joblib

    return int(min(joblib.cpu_count(), _MAX_THREADS))


def parallel_map(
    work: Callable[[Item], Result], items: Iterable[Item]
) -> Generator[Result, None, None]:
    """An ordered `map` on threads, with only a few items in memory at once.

    One thread reads the items and the others work on them. Arrow and NumPy release the GIL.
    `Executor.map` and joblib would both read ahead without limit.
    """
    if _is_worker.get():  # of another map, which has the other cores
        yield from map(work, items)
        return
    count, stream = cores(), iter(items)
    caller = copy_context()  # which says for how long a store's requests are retried
    caller.run(_is_worker.set, True)
    with ThreadPoolExecutor(count) as workers, ThreadPoolExecutor(1) as reader:

        def start_next() -> Future[Result] | None:
            return next((workers.submit(caller.copy().run, work, item) for item in stream), None)

        pending = deque(reader.submit(start_next) for _ in range(count + 1))
        while oldest := pending.popleft().result():
            result = oldest.result()
            pending.append(reader.submit(start_next))
            yield result


class cached(Generic[Result]):
    """`cached_property` without its lock, which in Python 3.11 is shared by all instances."""

    def __init__(self, compute: Callable[[Any], Result]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type) -> Result:
        vars(instance)[self._compute.__name__] = value = self._compute(instance)
        return value
