"""Working through a stream on every core that this process may use."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_THREADS = 16  # each holds a chunk in memory, and one reader cannot feed more


def in_order(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, with few items under way at once. Arrow and NumPy work outside the GIL.

    One thread draws the items, others work on them, and the caller's is free to use the results.
    """
    import joblib

    count, stream = min(joblib.cpu_count(), _MOST_THREADS), iter(items)
    with ThreadPoolExecutor(count) as workers, ThreadPoolExecutor(1) as reader:

        def start_next() -> Future[Result] | None:
            return next((workers.submit(work, item) for item in stream), None)

        under_way = deque(reader.submit(start_next) for _ in range(count + 1))
        while oldest := under_way.popleft().result():
            result = oldest.result()
            under_way.append(reader.submit(start_next))
            yield result


class once(Generic[Result]):
    """`cached_property`, which in Python 3.11 has one lock for all instances, without the lock."""

    def __init__(self, compute: Callable[[Any], Result]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type) -> Result:
        vars(instance)[self._compute.__name__] = value = self._compute(instance)
        return value
