"""Starting trials on this machine, and learning how they ended."""

import math
import os
import signal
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

from stepwell.errors import StepwellError
from stepwell.paths import is_url
from stepwell.records.base import now
from stepwell.records.run import Run
from stepwell.records.trial import Trial
from stepwell.trials.exits import explain_exit
from stepwell.trials.messages import Ended, Interrupt, Job
from stepwell.trials.slots import plan_slots

_SERVER = "stepwell.trials.server"
FORK_SAFE = {
    # No thread pool may start before the fork. Each trial sets its own number of threads.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
}


class Launcher:
    """Runs one run's trials. Leaving its `with` block ends every process that it started."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._server: subprocess.Popen[bytes] | None = None
        self._running: dict[Job, Trial] = {}
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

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
        return len(self._running) < self.capacity

    def start(self, trial: Trial) -> None:
        self.warm_up()
        if trial.record.model:  # it runs alone, on resources of its own
            [device] = plan_slots(trial.resources(self._run.spec), 1, command=True)
        else:
            [(device, _)] = (self._slots - Counter(j.device for j in self._running)).most_common(1)
        job = Job(self._run.uri, trial.label, device, self._copies)
        self._running[job] = trial
        with self._server_alive():
            self._connection.send(job)

    def wait(self, seconds: float = math.inf) -> Trial | None:
        """The next trial whose attempt ends in this time. If it was interrupted, it may restart."""
        if seconds < math.inf and not self._connection.poll(min(max(seconds, 0), 86400)):
            return None
        trial, exit_code = self._next_ended()
        assert trial.attempt is not None
        if trial.finished or trial.attempt.cause:
            return trial
        error = f"its harness {explain_exit(exit_code)}"
        if exit_code > 0:
            return trial.update(state="failed", ended=now(), cause="crashed", error=error)
        cause = "out-of-memory" if exit_code == -signal.SIGKILL else "evicted"
        error = error if exit_code else "it was ended from outside"
        return trial.interrupted(cause, error, self._run.spec.train.restarts)

    def cancel_all(self) -> Iterator[Trial]:
        with self._server_alive():
            for job in self._running:
                self._connection.send(Interrupt(job))
        while self._running:
            trial, _ = self._next_ended()
            yield trial if trial.finished else trial.cancel()

    def _next_ended(self) -> tuple[Trial, int]:
        with self._server_alive():
            ended: Ended = self._connection.recv()
        launched = self._running.pop(ended.job)
        trial = launched.reread()
        if trial.attempts == launched.attempts and not trial.finished:
            trial = trial.begin_attempt(self._run.resumes)  # its harness died before it could
        return trial, ended.exit_code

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

    def close(self) -> None:
        """Trials that still run are recorded as interrupted."""
        if self._server is None:
            return
        self._connection.close()
        self._server.terminate()  # it may still be importing, and not listening
        self._server.wait()
        self._server = None
        self._running.clear()
        self._cleanup.close()
