"""Handing trials to srun's tasks."""

import math
import time
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from queue import Empty

from stepwell.engines.local.processes import Exited, ProcessExecutor
from stepwell.engines.local.srun.channel import (
    Channel,
    Dismiss,
    Ended,
    Interrupt,
    Left,
    Ready,
    Start,
)
from stepwell.errors import StepwellError
from stepwell.storage.records.trial import TrialKind
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial

_SECONDS_TO_NOTICE = 30  # for a trial's first node, once another has failed
_SECONDS_TO_LEAVE = 90  # a harness takes one minute at most
_MAX_WAIT = 86400


class Signalled(BaseException):
    """Slurm wants the nodes back. Not an Exception, so that no step takes it for its failure."""


@dataclass
class Assignment:
    first: int
    tasks: set[int]  # those that are not done
    started: float = field(default_factory=time.monotonic)
    exit_code: int = 0  # the first node's
    interrupt_at: float = math.inf
    is_interrupted: bool = False


class TaskExecutor(ProcessExecutor):
    """A trial on several `nodes` has so many tasks in a row to itself."""

    def __init__(self, run: Run, channel: Channel, tasks: int, nodes: int) -> None:
        super().__init__(run)
        self._channel, self._tasks, self._nodes = channel, tasks, nodes
        self._ready: dict[int, Ready] = {}
        self._left: set[int] = set()
        self._assigned: dict[str, Assignment] = {}

    @property
    def parallelism(self) -> int:
        return min(self._slots.total(), self._run.spec.tune.parallel or self._slots.total())

    @property
    def has_room(self) -> bool:
        return len(self._assigned) < min(self._slots.total(), self.parallelism)

    def dismiss(self) -> None:
        """The trials that still run checkpoint."""
        self._channel.send(Dismiss())

    def wait_until_left(self) -> None:
        deadline = time.monotonic() + _SECONDS_TO_LEAVE
        while len(self._left) < self._tasks and (seconds := deadline - time.monotonic()) > 0:
            try:
                report = self._channel.reports.get(timeout=seconds)
            except Empty:
                return
            if report is None:
                return
            if isinstance(report, Left):
                self._left.add(report.task)

    @cached_property
    def _slots(self) -> Counter[int]:
        """How many trials fit, by their first task."""
        while len(self._ready) < self._tasks:
            self._receive(math.inf)
        slots = Counter[int]()
        for first in range(0, self._tasks - self._nodes + 1, self._nodes):
            fewest = min(self._ready[first + rank].slots for rank in range(self._nodes))
            slots[first] = fewest if self._nodes == 1 else min(fewest, 1)
        if not slots.total():
            raise StepwellError("Too few nodes can run a trial. Each has said why in a warning.")
        return slots

    def _launch(self, trial: Trial) -> None:
        taken = Counter(each.first for each in self._assigned.values())
        [(first, _)] = (self._slots - taken).most_common(1)
        is_scoring = trial.kind == TrialKind.SCORING
        nodes = 1 if is_scoring else self._nodes
        address = self._ready[first].rendezvous if nodes > 1 else None
        order = Start(
            task=first, trial=trial.label, is_scoring=is_scoring, nodes=nodes, rendezvous=address
        )
        self._assigned[trial.label] = Assignment(first, set(range(first, first + nodes)))
        for rank in range(nodes):
            self._channel.send(order.replace(task=first + rank, rank=rank))

    def _interrupt(self, label: str) -> None:
        assignment = self._assigned[label]
        for task in () if assignment.is_interrupted else assignment.tasks:
            self._channel.send(Interrupt(task=task, trial=label))
        assignment.is_interrupted = True

    def _next_exit(self, timeout: float) -> Exited | None:
        deadline = time.monotonic() + timeout
        while True:
            due = [each.interrupt_at for each in self._assigned.values() if not each.is_interrupted]
            self._receive(min([deadline, *due]) - time.monotonic())
            for label, assignment in self._assigned.items():
                if not assignment.tasks:
                    del self._assigned[label]
                    return Exited(label, assignment.exit_code)
                if time.monotonic() >= assignment.interrupt_at:
                    self._interrupt(label)
            if time.monotonic() >= deadline:
                return None

    def _receive(self, timeout: float) -> None:
        try:
            report = self._channel.reports.get(timeout=min(max(timeout, 0), _MAX_WAIT))
        except Empty:
            return
        match report:
            case Ready():
                self._ready[report.task] = report
            case Ended():
                self._close_part(report)
            case Left():
                self._left.add(report.task)
                if report.is_signalled:
                    raise Signalled
                raise StepwellError(report.error or f"Task {report.task} of srun has ended.")
            case None:
                self._channel.reports.put(None)
                raise StepwellError("srun, through which the trials are started, has ended.")

    def _close_part(self, ended: Ended) -> None:
        """Without the others, a node would wait for its rendezvous for a quarter of an hour."""
        assignment = self._assigned[ended.trial]
        assignment.tasks.remove(ended.task)
        if ended.task == assignment.first:
            assignment.exit_code, assignment.interrupt_at = ended.code, -math.inf
        elif ended.code:
            soon = time.monotonic() + _SECONDS_TO_NOTICE
            assignment.interrupt_at = min(assignment.interrupt_at, soon)
