"""Measuring what a task uses, and keeping its record."""

import threading
import time
from contextlib import suppress

import psutil

from stepwell.engines.slurm.attempts import JobAttempt, Task
from stepwell.errors import StorageError
from stepwell.runner.usage import usage_of
from stepwell.storage import retry


class Meter:
    """It writes each time that the task's age has doubled, so a long job costs no more."""

    def __init__(self, attempt: JobAttempt, number: int, task: Task) -> None:
        self._store, self._key, self._task = attempt.store, attempt.task_key(number), task
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def close(self, **changes: object) -> None:
        self._done.set()
        self._thread.join()
        self._sample()
        self._store.write(self._key, self._task.replace(**changes).encode())

    def _watch(self) -> None:
        pause = next_write = 0.0
        while not self._done.wait(pause):
            began = time.monotonic()
            self._sample()
            pause = max(50 * (time.monotonic() - began), 0.5)
            if self._task.seconds >= next_write:
                next_write = 2 * self._task.seconds
                with retry.once(), suppress(StorageError, OSError):
                    self._store.write(self._key, self._task.encode())

    def _sample(self) -> None:
        me = psutil.Process()
        used = usage_of([me, *me.children(recursive=True)])
        self._task = self._task.replace(
            seconds=round(time.time() - me.create_time(), 2),
            cpu_seconds=max(round(used.cpu_seconds, 2), self._task.cpu_seconds),
            memory_used=max(used.memory + used.mapped, self._task.memory_used),
        )
