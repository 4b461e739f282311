"""This machine as a site for trials."""

import math
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from multiprocessing import Pipe
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from stepwell.engines.local.devices import plan_slots
from stepwell.errors import StepwellError
from stepwell.runner.exits import explain_exit
from stepwell.runner.messages import Ended, Interrupt, Job
from stepwell.spec.paths import is_url
from stepwell.storage.records.run import Run
from stepwell.storage.records.trial import Trial

_SERVER = "stepwell.engines.local.forkserver"
FORK_SAFE = {
    # No thread pool may start before the fork. Each trial sets its own number of threads.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
}


class Machine:
    """Runs one run's trials. Leaving its `with` block ends every process that it started."""

    image = None

    def __init__(self, run: Run) -> None:
        self._run = run
        self._server: subprocess.Popen[bytes] | None = None
        self._devices: dict[str, str] = {}  # of the trials that run
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Trials that still run are recorded as interrupted."""
        if self._server:
            self._connection.close()
            self._server.terminate()  # it may still be importing, and not listening
            self._server.wait()
        self._cleanup.close()

    def warm_up(self) -> None:
        """Start the server now, so that it imports torch while something else is done."""
        if self._server:
            return
        self._connection, theirs = Pipe()
        with theirs:
            self._server = subprocess.Popen(
                # -P: a random.py in the user's folder must not stand in for the library's.
                [sys.executable, "-P", "-m", _SERVER, str(theirs.fileno()), self._run.uri],
                env=os.environ | FORK_SAFE,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C reaches this process alone, which ends the rest
            )

    @cached_property
    def _slots(self) -> Counter[str]:
        spec = self._run.spec
        return Counter(plan_slots(spec.train.resources, spec.tune.parallel, not spec.model))

    @cached_property
    def _copies(self) -> Path | None:
        """One copy of a bucket's data for all the trials here."""
        spec = self._run.spec
        if not is_url(spec.store if spec.has_shards else spec.data.source):
            return None
        return Path(self._cleanup.enter_context(TemporaryDirectory(prefix="stepwell-")))

    @property
    def capacity(self) -> int:
        return self._slots.total()

    @property
    def has_room(self) -> bool:
        return len(self._devices) < self.capacity

    def start(self, trial: Trial) -> None:
        self.warm_up()
        if trial.record.model:  # it runs alone, on resources of its own
            [device] = plan_slots(trial.resources(self._run.spec), 1, command=True)
        else:
            [(device, _)] = (self._slots - Counter(self._devices.values())).most_common(1)
        self.start_job(Job(self._run.uri, trial.label, device, self._copies))

    def start_job(self, job: Job) -> None:
        self.warm_up()
        self._devices[job.trial] = job.device
        with self._server_alive():
            self._connection.send(job)

    def interrupt(self, label: str) -> None:
        with self._server_alive():
            self._connection.send(Interrupt(label))

    def next_ended(self, seconds: float) -> Ended | None:
        if seconds < math.inf and not self._connection.poll(min(max(seconds, 0), 86400)):
            return None
        with self._server_alive():
            ended: Ended = self._connection.recv()
        del self._devices[ended.trial]
        return ended

    @contextmanager
    def _server_alive(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError):
            assert self._server is not None
            ending = explain_exit(code) if (code := self._server.wait()) else "was told to end"
            raise StepwellError(
                f"The process that starts the trials {ending}. "
                f"To go on: stepwell resume {self._run.id}"
            ) from None
