"""A job's tasks as a site for trials.

They are reached through the store, as all else is: no port is opened, and a container needs none
of Slurm's programs.
"""

import time
from collections import Counter
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import count

from stepwell.engines.slurm.requests import trials_per_task
from stepwell.engines.slurm.worker import pause_after
from stepwell.errors import StepwellError
from stepwell.runner.messages import Ended
from stepwell.spec import Resources
from stepwell.storage import in_parallel
from stepwell.storage.records.jobs import JobAttempt, Order, Orders, Task
from stepwell.storage.records.run import Run
from stepwell.storage.records.trial import Trial

_SECONDS_TO_NOTICE = 30  # for a trial's first node, once another has failed


class Signalled(BaseException):
    """Slurm wants the nodes back. Not an Exception, so that no step takes it for its failure."""


@dataclass
class _Assignment:
    orders: dict[int, Order]  # by task, for those that are not done.
    first: int
    exit_code: int | None = None  # the first node's
    broken_since: float | None = None


class Allocation:
    def __init__(
        self, run: Run, stint: JobAttempt, tasks: int, each: Resources, own_worker: Future[None]
    ) -> None:
        self._own_worker = own_worker
        self._run, self._stint, self._tasks, self._nodes = run, stint, tasks, each.nodes
        self._slots = Counter(
            dict.fromkeys(range(0, tasks - each.nodes + 1, each.nodes), trials_per_task(each))
        )
        self._assigned: dict[str, _Assignment] = {}
        self._numbers, self._news = count(), time.monotonic()
        self.capacity = run.spec.tune.parallel_on_cluster  # this stage's job may be smaller
        self.image = run.spec.slurm.container

    @property
    def has_room(self) -> bool:
        return len(self._assigned) < min(self._slots.total(), self.capacity)

    def start(self, trial: Trial) -> None:
        taken = Counter(each.first for each in self._assigned.values())
        [(first, _)] = (self._slots - taken).most_common(1)
        meeting = self._await_task(first).rendezvous if self._nodes > 1 else None
        order = Order(
            number=next(self._numbers), trial=trial.label, nodes=self._nodes, rendezvous=meeting
        )
        orders = {first + n: order.model_copy(update={"rank": n}) for n in range(self._nodes)}
        self._assigned[trial.label] = _Assignment(orders, first)
        self._post(list(orders))

    def interrupt(self, label: str) -> None:
        orders = self._assigned[label].orders
        if news := [task for task, order in orders.items() if not order.interrupted]:
            orders |= {task: orders[task].model_copy(update={"interrupted": True}) for task in news}
            self._post(news)

    def next_ended(self, seconds: float) -> Ended | None:
        deadline = time.monotonic() + seconds
        while True:
            self._hear()
            for label, assignment in self._assigned.items():
                if not assignment.orders:
                    del self._assigned[label]
                    return Ended(label, assignment.exit_code or 0)
            if (left := deadline - time.monotonic()) <= 0:
                return None
            time.sleep(min(pause_after(time.monotonic() - self._news), left))

    def dismiss(self) -> None:
        last = Orders(dismissed=True).encode()
        in_parallel(
            lambda n: self._run.store.write(self._stint.orders_key(n), last), range(self._tasks)
        )

    def _hear(self) -> None:
        busy = sorted({task for each in self._assigned.values() for task in each.orders})
        told = dict(zip(busy, in_parallel(self._task, busy), strict=True))
        for label, assignment in self._assigned.items():
            for number, order in list(assignment.orders.items()):
                if (task := told[number]) and order.number in task.exit_codes:
                    self._strike(assignment, number, task.exit_codes[order.number])
            # Without the others, a node would wait for its rendezvous for a quarter of an hour.
            since = assignment.broken_since
            is_overdue = since is not None and time.monotonic() - since > _SECONDS_TO_NOTICE
            if is_overdue or assignment.exit_code is not None:
                self.interrupt(label)

    def _strike(self, assignment: _Assignment, task: int, exit_code: int) -> None:
        del assignment.orders[task]
        self._news = time.monotonic()
        if task == assignment.first:
            assignment.exit_code = exit_code
        elif exit_code and assignment.broken_since is None:
            assignment.broken_since = self._news

    def _task(self, number: int) -> Task | None:
        if self._own_worker.done():  # on a full disk it could not say why. srun minds the others
            self._own_worker.result()
        task = Task.find(self._run.store, self._stint.task_key(number))
        if task and task.state == "signalled":
            raise Signalled
        if task and task.error:
            raise StepwellError(task.error)
        return task

    def _await_task(self, number: int) -> Task:
        while (task := self._task(number)) is None:
            time.sleep(pause_after(time.monotonic() - self._news))
        return task

    def _post(self, tasks: list[int]) -> None:
        for task in tasks:
            own = [each.orders[task] for each in self._assigned.values() if task in each.orders]
            self._run.store.write(self._stint.orders_key(task), Orders(open=own).encode())
        self._news = time.monotonic()
