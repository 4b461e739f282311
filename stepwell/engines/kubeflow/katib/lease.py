"""Trainings run only while a task renews their run's lease, since KFP may skip the exit task."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Literal

from pydantic import Field

from stepwell.errors import StepwellError, StorageError
from stepwell.storage import Store, retry
from stepwell.storage.records.base import Record, now
from stepwell.storage.run import Run

# With a look more, 20 s for a checkpoint and its upload, a GPU is free within two minutes.
SECONDS = 50.0
_LOOKS = 5  # in that time, and as many renewals
_LOOKS_IF_OLD = 3


class Lease(Record):
    KIND = "lease"

    # A pod, or a task that deletes its pods, marks it as expired, `stepwell cancel` as cancelled,
    # and the exit task as finished.
    state: Literal["held", "expired", "cancelled", "finished"] = "held"
    written: datetime = Field(default_factory=now)
    seconds: float = Field(default_factory=lambda: SECONDS)
    whole: list[str] = Field(default_factory=list)  # the trials that have all of their nodes

    @property
    def is_revoked(self) -> bool:
        """Then no task renews it again."""
        return self.state in ("cancelled", "finished")

    @property
    def age(self) -> float:
        return (now() - self.written).total_seconds()


def lease_key(run_prefix: str, resume: int) -> str:
    return f"{run_prefix}/leases/{resume}.json"


def read_lease(run: Run) -> Lease | None:
    return Lease.find(run.store, lease_key(run.prefix, run.resumes))


def write_lease(run: Run, lease: Lease) -> None:
    run.store.write(lease_key(run.prefix, run.resumes), lease.encode())


class LeaseHolder:
    def __init__(self, run: Run, on_wait: Callable[[str], object]) -> None:
        self._on_wait, self._has_store = on_wait, True
        self._run, self._whole, self._released = run, list[str](), threading.Event()
        self._renewing = threading.Thread(target=self._keep_renewing, daemon=True)
        self.is_revoked = False

    @contextmanager
    def holding(self) -> Iterator[None]:
        self.renew()
        self._renewing.start()
        try:
            yield
        finally:
            self._release()

    def admit(self, whole: list[str]) -> None:
        if whole != self._whole:
            self._whole = whole
            self.renew()

    def renew(self) -> None:
        if (found := read_lease(self._run)) and found.is_revoked:
            self.is_revoked = True
        elif not self._released.is_set():
            write_lease(self._run, Lease(whole=self._whole))

    def give_up(self) -> None:
        """No pod begins a training after this, until the next task holds the lease."""

        def expire() -> None:
            if (found := read_lease(self._run)) and found.state == "held":
                write_lease(self._run, found.replace(state="expired"))

        self._release()
        try_briefly(expire)

    def _release(self) -> None:
        self._released.set()
        if self._renewing.is_alive():
            self._renewing.join()

    def _keep_renewing(self) -> None:
        while not self._released.wait(SECONDS / _LOOKS):
            try_briefly(self._renew_or_report)

    def _renew_or_report(self) -> None:
        """While trials train, the task has no other request that would show an outage."""
        try:
            self.renew()
            self._has_store = True
        except (StorageError, OSError):
            if self._has_store:
                self._on_wait("the store is away. Trainings go on, and wait for it at their end")
            self._has_store = False


def try_briefly(request: Callable[[], object]) -> None:
    """A request that hangs since the store went away must hold up nothing."""

    def try_once() -> None:
        with suppress(StepwellError, OSError), retry.once():
            request()

    thread = threading.Thread(target=try_once, daemon=True)
    thread.start()
    thread.join(SECONDS / _LOOKS / 2)


def wait_for_end(store: Store, key: str, seen: Lease) -> None:
    """Only looks that reach the store count: while it is away, no task can renew the lease."""
    unchanged = 0
    while True:
        time.sleep(seen.seconds / _LOOKS)
        try:
            with retry.once():
                latest = Lease.find(store, key) or seen
                seen, unchanged = latest, unchanged + 1 if latest == seen else 0
                if seen.state != "held":
                    return
                if unchanged >= (_LOOKS_IF_OLD if seen.age > seen.seconds else _LOOKS):
                    store.write(key, seen.replace(state="expired").encode())  # for later pods
                    return
        except (StorageError, OSError):
            unchanged = 0
