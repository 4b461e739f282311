"""Trials in the tasks of a batch job."""

import math
import time

from stepwell.engines.local.processes import Exited
from stepwell.engines.local.srun.channel import Channel
from stepwell.engines.local.srun.executor import TaskExecutor
from stepwell.engines.slurm.requests import Request
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial


class Unfit(BaseException):
    """The job does not suit the trials that are left: it has no room for them, or far too much."""


class SlurmExecutor(TaskExecutor):
    """It runs `room` trials at once. It gives up idle tasks for a trial that is `slow`."""

    def __init__(
        self, run: Run, channel: Channel, request: Request, room: int, slow: float = math.inf
    ) -> None:
        super().__init__(run, channel, request.tasks, request.each.nodes)
        self._room, self._slow = room, slow
        self._idle_since = dict.fromkeys(range(0, self._tasks, self._nodes), time.monotonic())

    @property
    def parallelism(self) -> int:
        return self._run.spec.tune.parallel_on_cluster  # this job may be smaller

    def image(self) -> str | None:
        return self._run.image or self._run.spec.slurm.container

    @property
    def has_room(self) -> bool:
        return len(self._assigned) < self._room

    def poll(self, timeout: float) -> list[Trial]:
        if not (self._room or self._assigned):
            raise Unfit
        deadline = time.monotonic() + timeout
        while not (ended := super().poll(min(deadline - time.monotonic(), self._slow / 10))):
            if time.monotonic() >= deadline:
                break
            if self._is_wasteful():
                self._run.require_claim()  # it waits out any outage, in which nothing is saved
                raise Unfit
        return ended

    def _next_exit(self, timeout: float) -> Exited | None:
        firsts = {label: each.first for label, each in self._assigned.items()}
        if exited := super()._next_exit(timeout):
            self._idle_since[firsts[exited.trial]] = time.monotonic()
        return exited

    def _is_wasteful(self) -> bool:
        """More has gone to waste than would be lost if its trials had to begin anew."""
        now, assigned = time.monotonic(), self._assigned.values()
        busy = {each.first: now - each.started for each in reversed(assigned)}  # by the oldest
        idle = sum(now - since for first, since in self._idle_since.items() if first not in busy)
        return max(busy.values(), default=0) >= self._slow and idle >= sum(busy.values())
