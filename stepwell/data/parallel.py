"""Working through a stream on every core that this process may use."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import joblib

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_THREADS = 16  # each holds a chunk in memory, and one reader cannot feed more


def in_order(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, with few items under way at once. Arrow and NumPy work outside the GIL."""
    count = min(joblib.cpu_count(), _MOST_THREADS)
    under_way: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(count) as threads:
        for item in items:
            under_way.append(threads.submit(work, item))
            if len(under_way) > count:
                yield under_way.popleft().result()
        while under_way:
            yield under_way.popleft().result()
