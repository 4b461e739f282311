"""One of a job's tasks: it runs the trials that it is handed, and measures what it uses."""

import socket
import time
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path

import psutil

from stepwell.engines.local.devices import plan_devices
from stepwell.engines.local.pool import HarnessPool
from stepwell.engines.slurm.messages import JobAttempt, Order, Orders, Task
from stepwell.errors import StepwellError, StorageError
from stepwell.runner.request import TrialRequest
from stepwell.runner.usage import usage_of
from stepwell.spec import Resources
from stepwell.storage.records.jobs import Address
from stepwell.storage.run import Run

_SECONDS_BETWEEN_REPORTS = 30
_FIRST_PORT, _PORTS = 20_000, 10_000  # below those that the kernel hands out


def poll_interval(quiet_seconds: float) -> float:
    """Between two looks at the store, whose disk the whole cluster may share."""
    return min(max(quiet_seconds / 10, 0.05), 1)


def rendezvous(node: str, job: int, task: int) -> Address:
    """The node as Slurm names it, and a free port that follows from the job."""
    try:
        socket.getaddrinfo(node, None)
    except OSError:
        node = socket.gethostname()  # a NodeName need not be a host's
    port = _FIRST_PORT + (97 * job + task) % _PORTS
    while True:
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("", port))
            return Address(host=node, port=port)
        port += 1


class Worker:
    def __init__(
        self, run: Run, attempt: JobAttempt, number: int, task: Task, each: Resources, scratch: Path
    ) -> None:
        self._run, self._attempt, self._number, self._task = run, attempt, number, task
        self._each, self._scratch = each, scratch
        self._running: dict[str, Order] = {}
        self._exit_codes: dict[int, int] = {}
        self._next_sample = self._next_report = 0.0
        self.is_signalled = self.is_dismissed = False

    def serve(self) -> None:
        """Until it is dismissed or signalled. Then its trials checkpoint."""
        error = None
        try:
            # So that it is never found missing, which a network's disk would remember.
            self._run.store.create(self._attempt.orders_key(self._number), Orders().encode())
            with closing(HarnessPool(self._run)) as pool:
                self._take_orders(pool)
        except Exception as failure:
            time.sleep(1)  # a signal to the whole task may have reached the server first
            error = f"On {self._task.rendezvous.host}: {failure}"
            if not isinstance(failure, StepwellError | OSError):
                raise
        finally:
            state = "signalled" if self.is_signalled else "failed" if error else "dismissed"
            self._sample()
            self._report(state=state, error=error, exit_codes={})

    def _take_orders(self, pool: HarnessPool) -> None:
        changed = time.monotonic()
        while not (self.is_signalled or self.is_dismissed):
            orders = Orders.read(self._run.store, self._attempt.orders_key(self._number))
            if orders.dismissed:
                return
            if sum(self._apply(order, pool) for order in orders.open):
                changed = time.monotonic()
            if time.monotonic() > self._next_sample:
                self._sample()
            if time.monotonic() > self._next_report:
                with suppress(StorageError):
                    self._report()
            pause = poll_interval(time.monotonic() - changed)
            if not self._running:
                time.sleep(pause)
            elif ended := pool.next_exit(pause):
                self._exit_codes[self._running.pop(ended.trial).number] = ended.code
                asked = (order.number for order in orders.open)
                self._report(
                    exit_codes={n: self._exit_codes[n] for n in asked if n in self._exit_codes}
                )
                changed = time.monotonic()

    def _apply(self, order: Order, pool: HarnessPool) -> bool:
        """Whether it changed anything."""
        known = self._running.get(order.trial)
        if order.number in self._exit_codes or order == known:
            return False
        if known is None:
            where = (at.host, at.port) if (at := order.rendezvous) else None
            request = TrialRequest(self._run.uri, order.trial, self._device, self._copies)
            pool.launch(request._replace(nodes=order.nodes, rank=order.rank, rendezvous=where))
        if order.interrupted:
            pool.interrupt(order.trial)
        self._running[order.trial] = order
        return True

    @cached_property
    def _device(self) -> str:
        return plan_devices(self._each, 1, any_framework=True)[0]

    @property
    def _copies(self) -> Path | None:
        return self._scratch / "copies" if self._run.spec.copies_data else None

    def _sample(self) -> None:
        began, me = time.monotonic(), psutil.Process()
        used = usage_of([me, *me.children(recursive=True)])
        self._task = self._task.replace(
            seconds=round(time.time() - me.create_time(), 2),
            cpu_seconds=max(round(used.cpu_seconds, 2), self._task.cpu_seconds),
            memory_used=max(used.memory + used.mapped, self._task.memory_used),
        )
        self._next_sample = began + max(50 * (time.monotonic() - began), 0.5)

    def _report(self, **changes: object) -> None:
        self._task = self._task.replace(**changes)
        self._run.store.write(self._attempt.task_key(self._number), self._task.encode())
        pause = min(max(self._task.seconds / 4, 2), _SECONDS_BETWEEN_REPORTS)
        self._next_report = time.monotonic() + pause
