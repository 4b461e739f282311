"""What an executor and srun's tasks tell each other, a line at a time.

srun copies its input to every task, and merges their outputs. So no port is opened, no store is
polled, and a container needs none of Slurm's programs.
"""

import os
import sys
import threading
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Annotated, Literal, Self

from pydantic import Field, TypeAdapter

from stepwell.storage.records.base import Part
from stepwell.storage.records.jobs import Address

_MARK = b"stepwell-message "  # a site's prolog may print, and srun may label the lines
MAX_ERROR_LENGTH = 400  # Slurm keeps a line whole if it is under 1,024 bytes


class Start(Part):
    """A task's part in one attempt at a trial."""

    kind: Literal["start"] = "start"
    task: int
    trial: str
    is_scoring: bool = False
    nodes: int = 1
    rank: int = 0
    rendezvous: Address | None = None


class Interrupt(Part):
    kind: Literal["interrupt"] = "interrupt"
    task: int
    trial: str


class Dismiss(Part):
    """For all tasks."""

    kind: Literal["dismiss"] = "dismiss"


class Ready(Part):
    kind: Literal["ready"] = "ready"
    task: int
    slots: int  # how many trials it runs at once
    rendezvous: Address  # for a trial of which it is the first node


class Ended(Part):
    kind: Literal["ended"] = "ended"
    task: int
    trial: str
    code: int


class Left(Part):
    """A task's last word."""

    kind: Literal["left"] = "left"
    task: int
    is_signalled: bool = False
    error: str | None = None


Order = Start | Interrupt | Dismiss
Report = Ready | Ended | Left
_MESSAGE: TypeAdapter[Order | Report] = TypeAdapter(
    Annotated[Order | Report, Field(discriminator="kind")]
)


class Channel:
    """It keeps a task's own orders, and the reports if an executor listens."""

    def __init__(
        self, source: IO[bytes], sink: IO[bytes], task: int | None, wants_reports: bool
    ) -> None:
        self._sink, self._task, self._wants_reports = sink, task, wants_reports
        self.orders: SimpleQueue[Order] = SimpleQueue()
        self.reports: SimpleQueue[Report | None] = SimpleQueue()  # None once srun has ended
        threading.Thread(target=self._listen, args=[source], daemon=True).start()

    @classmethod
    def of_task(cls, task: int, wants_reports: bool = False) -> Self:
        """It takes over stdin and stdout. What else the task prints goes to stderr."""
        source, sink = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", buffering=0)
        with open(os.devnull) as nothing:  # noqa: PTH123
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        return cls(source, sink, task, wants_reports)

    def send(self, message: Order | Report) -> None:
        with suppress(BrokenPipeError):  # the listener finds that srun has ended
            os.write(self._sink.fileno(), _MARK + message.model_dump_json().encode() + b"\n")

    def _listen(self, source: IO[bytes]) -> None:
        try:
            for line in source:
                self._receive(line)
        finally:
            self.orders.put(Dismiss())
            self.reports.put(None)

    def _receive(self, line: bytes) -> None:
        if _MARK not in line:
            if self._wants_reports:
                print(line.decode(errors="replace"), end="", file=sys.stderr)
            return
        message = _MESSAGE.validate_json(line.partition(_MARK)[2])
        if isinstance(message, Report):
            if self._wants_reports:
                self.reports.put(message)
        elif isinstance(message, Dismiss) or message.task == self._task:
            self.orders.put(message)
