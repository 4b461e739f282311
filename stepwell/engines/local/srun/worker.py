"""One of srun's tasks: it runs the trials that it is handed."""

import os
import socket
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from queue import Empty

from stepwell.engines.local.devices import plan_devices
from stepwell.engines.local.pool import HarnessPool
from stepwell.engines.local.srun.channel import (
    MAX_ERROR_LENGTH,
    Channel,
    Dismiss,
    Ended,
    Interrupt,
    Left,
    Ready,
    Start,
)
from stepwell.errors import StepwellError
from stepwell.runner.request import TrialRequest
from stepwell.spec import Resources
from stepwell.storage.records.jobs import Address
from stepwell.storage.run import Run

_TICK = 0.05
_FIRST_PORT, _PORTS = 20_000, 10_000  # below those that the kernel hands out
# Lightning, JAX and MPI would take the tasks for the processes of one training.
_RANKS = ("PROCID", "LOCALID", "NODEID", "NTASKS", "NPROCS", "NTASKS_PER_NODE", "STEP_NUM_TASKS")


def hide_ranks() -> None:
    for name in list(os.environ):
        if name.startswith(("PMI_", "PMIX_")) or name.removeprefix("SLURM_") in _RANKS:
            del os.environ[name]


def rendezvous(task: int) -> Address:
    """This node as Slurm names it, and a free port that follows from the job."""
    node = os.environ["SLURMD_NODENAME"]
    try:
        socket.getaddrinfo(node, None)
    except OSError:
        node = socket.gethostname()  # a NodeName need not be a host's
    port = _FIRST_PORT + (97 * int(os.environ["SLURM_JOB_ID"]) + task) % _PORTS
    while True:
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("", port))
            return Address(host=node, port=port)
        port += 1


class Worker:
    def __init__(self, run: Run, channel: Channel, number: int, shared: Path, copies: bool) -> None:
        """`shared` is a folder for all trials on its node. With `copies`, their data goes there."""
        self._run, self._channel, self._number = run, channel, number
        self._shared, self._copies = shared, shared if copies else None
        self._running: dict[str, str] = {}  # each trial's device
        self.address = rendezvous(number)
        self.is_signalled = False

    def serve(self, devices: Callable[[], list[str]], scoring: Resources) -> Left:
        """Until it is dismissed or signalled. Then its trials checkpoint.

        `devices` has one for each training that it may run at once.
        """
        error = None
        try:
            slots = Counter(devices())
            self._channel.send(
                Ready(task=self._number, slots=slots.total(), rendezvous=self.address)
            )
            with closing(HarnessPool(self._run)) as pool:
                self._take_orders(pool, slots, scoring)
        except (StepwellError, OSError) as failure:
            time.sleep(1)  # a signal to the whole task may have reached the server first
            error = f"On {self.address.host}: {failure}"
            error = error.encode()[:MAX_ERROR_LENGTH].decode(errors="ignore")
        return Left(task=self._number, is_signalled=self.is_signalled, error=error)

    def _take_orders(self, pool: HarnessPool, slots: Counter[str], scoring: Resources) -> None:
        while not self.is_signalled:
            try:
                order = self._channel.orders.get(timeout=0 if self._running else 10 * _TICK)
            except Empty:
                order = None
            match order:
                case Dismiss():
                    return
                case Start(is_scoring=True):
                    self._start(pool, order, plan_devices(scoring, 1, any_framework=True)[0])
                case Start():
                    [(device, _)] = (slots - Counter(self._running.values())).most_common(1)
                    self._start(pool, order, device)
                case Interrupt():
                    pool.interrupt(order.trial)
                case None if self._running and (ended := pool.next_exit(_TICK)):
                    del self._running[ended.trial]
                    if not self.is_signalled:
                        self._channel.send(Ended(task=self._number, **ended._asdict()))

    def _start(self, pool: HarnessPool, order: Start, device: str) -> None:
        where = (at.host, at.port) if (at := order.rendezvous) else None
        request = TrialRequest(
            self._run.uri, order.trial, device, self._copies, shared=self._shared
        )
        pool.launch(request._replace(nodes=order.nodes, rank=order.rank, rendezvous=where))
        self._running[order.trial] = device
