"""Trials in the tasks of a Slurm job.

They are reached through the store, as all else is: no port is opened, and a container needs none
of Slurm's programs.
"""

import time
from collections import Counter
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import count

from stepwell.engines.local.processes import Exited, ProcessExecutor
from stepwell.engines.slurm.messages import JobAttempt, Order, Orders, Task
from stepwell.engines.slurm.requests import trials_per_task
from stepwell.engines.slurm.worker import poll_interval
from stepwell.errors import StepwellError
from stepwell.spec import Resources
from stepwell.storage import in_parallel
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial

_SECONDS_TO_NOTICE = 30  # for a trial's first node, once another has failed


class Signalled(BaseException):
    """Slurm wants the nodes back. Not an Exception, so that no step takes it for its failure."""


@dataclass
class _Assignment:
    orders: dict[int, Order]  # by task, for those that are not done.
    first: int
    exit_code: int | None = None  # the first node's
    broken_since: float | None = None


class SlurmExecutor(ProcessExecutor):
    def __init__(
        self, run: Run, attempt: JobAttempt, tasks: int, each: Resources, own_worker: Future[None]
    ) -> None:
        super().__init__(run)
        self._own_worker = own_worker
        self._attempt, self._tasks, self._nodes = attempt, tasks, each.nodes
        self._slots = Counter(
            dict.fromkeys(range(0, tasks - each.nodes + 1, each.nodes), trials_per_task(each))
        )
        self._assigned: dict[str, _Assignment] = {}
        self._numbers, self._changed = count(), time.monotonic()

    @property
    def parallelism(self) -> int:
        return self._run.spec.tune.parallel_on_cluster  # this stage's job may be smaller

    def image(self) -> str | None:
        return self._run.spec.slurm.container

    @property
    def has_room(self) -> bool:
        return len(self._assigned) < min(self._slots.total(), self.parallelism)

    def _launch(self, trial: Trial) -> None:
        taken = Counter(each.first for each in self._assigned.values())
        [(first, _)] = (self._slots - taken).most_common(1)
        address = self._wait_for_task(first).rendezvous if self._nodes > 1 else None
        order = Order(
            number=next(self._numbers), trial=trial.label, nodes=self._nodes, rendezvous=address
        )
        orders = {first + n: order.replace(rank=n) for n in range(self._nodes)}
        self._assigned[trial.label] = _Assignment(orders, first)
        self._write_orders(list(orders))

    def _interrupt(self, label: str) -> None:
        orders = self._assigned[label].orders
        if running := [task for task, order in orders.items() if not order.interrupted]:
            orders |= {task: orders[task].replace(interrupted=True) for task in running}
            self._write_orders(running)

    def _next_exit(self, timeout: float) -> Exited | None:
        deadline = time.monotonic() + timeout
        while True:
            self._read_tasks()
            for label, assignment in self._assigned.items():
                if not assignment.orders:
                    del self._assigned[label]
                    return Exited(label, assignment.exit_code or 0)
            if (left := deadline - time.monotonic()) <= 0:
                return None
            time.sleep(min(poll_interval(time.monotonic() - self._changed), left))

    def dismiss(self) -> None:
        last = Orders(dismissed=True).encode()
        in_parallel(
            lambda n: self._run.store.write(self._attempt.orders_key(n), last), range(self._tasks)
        )

    def _read_tasks(self) -> None:
        busy = sorted({task for each in self._assigned.values() for task in each.orders})
        tasks = dict(zip(busy, in_parallel(self._task, busy), strict=True))
        for label, assignment in self._assigned.items():
            for number, order in list(assignment.orders.items()):
                if (task := tasks[number]) and order.number in task.exit_codes:
                    self._close_order(assignment, number, task.exit_codes[order.number])
            # Without the others, a node would wait for its rendezvous for a quarter of an hour.
            since = assignment.broken_since
            is_overdue = since is not None and time.monotonic() - since > _SECONDS_TO_NOTICE
            if is_overdue or assignment.exit_code is not None:
                self._interrupt(label)

    def _close_order(self, assignment: _Assignment, task: int, exit_code: int) -> None:
        del assignment.orders[task]
        self._changed = time.monotonic()
        if task == assignment.first:
            assignment.exit_code = exit_code
        elif exit_code and assignment.broken_since is None:
            assignment.broken_since = self._changed

    def _task(self, number: int) -> Task | None:
        if self._own_worker.done():  # on a full disk it could not say why. srun minds the others
            self._own_worker.result()
        task = Task.find(self._run.store, self._attempt.task_key(number))
        if task and task.state == "signalled":
            raise Signalled
        if task and task.error:
            raise StepwellError(task.error)
        return task

    def _wait_for_task(self, number: int) -> Task:
        while (task := self._task(number)) is None:
            time.sleep(poll_interval(time.monotonic() - self._changed))
        return task

    def _write_orders(self, tasks: list[int]) -> None:
        for task in tasks:
            own = [each.orders[task] for each in self._assigned.values() if task in each.orders]
            self._run.store.write(self._attempt.orders_key(task), Orders(open=own).encode())
        self._changed = time.monotonic()
