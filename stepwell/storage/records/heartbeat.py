"""Who takes a run through its steps, and how to tell that they are still there."""

import socket
from datetime import datetime, timedelta
from typing import Self

import psutil
from pydantic import Field

from stepwell.storage.records.base import Part, Record, now


class Process(Part):
    """A local run's driver, or a trial's harness."""

    host: str
    pid: int
    started: float

    @classmethod
    def current(cls) -> Self:
        me = psutil.Process()
        return cls(host=socket.gethostname(), pid=me.pid, started=me.create_time())

    @property
    def is_here(self) -> bool:
        return self.host == socket.gethostname()

    def is_gone(self) -> bool:
        """True only where this machine can tell."""
        if not self.is_here:
            return False
        try:
            process = psutil.Process(self.pid)
            same_process = abs(process.create_time() - self.started) < 2  # pids are reused
            return not same_process or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True
        except psutil.AccessDenied:
            return False


class Heartbeat(Record):
    """Rewritten every few seconds by a run's driver, for machines that cannot see its process."""

    KIND = "pulse"

    at: datetime = Field(default_factory=now)
    ended: bool = False

    @property
    def is_lost(self) -> bool:
        """For far longer than two clocks differ."""
        return now() - self.at > timedelta(minutes=10)
