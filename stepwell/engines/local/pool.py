"""Starting harnesses on this machine, through a fork server."""

import math
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import Pipe

from stepwell.engines.local.allocation import signal_delay
from stepwell.engines.local.processes import Exited
from stepwell.errors import StepwellError
from stepwell.runner.diagnosis import explain_exit
from stepwell.runner.request import TrialRequest
from stepwell.storage.advice import command_for
from stepwell.storage.run import Run

_SERVER = "stepwell.engines.local.forkserver"
FORK_SAFE = {
    # No thread pool may start before the fork. Each trial sets its own number of threads.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
}


class HarnessPool:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._server: subprocess.Popen[bytes] | None = None

    def close(self) -> None:
        """End every process that it started. Trials that still run are interrupted."""
        if self._server:
            self._connection.close()
            self._server.terminate()  # it may still be importing, and not listening
            self._server.wait()

    def warm_up(self) -> None:
        """Start the server now, so that it imports torch while something else is done."""
        if self._server:
            return
        self._connection, theirs = Pipe()
        with theirs:
            self._server = subprocess.Popen(
                # -P: a random.py in the user's folder must not stand in for the library's.
                # The run is named for whoever looks at `ps`.
                [sys.executable, "-P", "-m", _SERVER, str(theirs.fileno()), self._run.uri],
                env=os.environ | FORK_SAFE,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C reaches this process alone, which ends the rest
            )
        with self._server_alive():
            self._connection.send(self._run.record.spec)

    def launch(self, request: TrialRequest) -> None:
        self.warm_up()
        _ = self._run.preprocessed  # it is sent along, so that no harness has to read it
        with self._server_alive():
            self._connection.send((request._replace(signal_delay=signal_delay()), self._run))

    def interrupt(self, label: str) -> None:
        with self._server_alive():
            self._connection.send(label)

    def next_exit(self, timeout: float) -> Exited | None:
        if timeout < math.inf and not self._connection.poll(min(max(timeout, 0), 86400)):
            return None
        with self._server_alive():
            exited: Exited = self._connection.recv()
        return exited

    @contextmanager
    def _server_alive(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError):
            assert self._server is not None
            ending = explain_exit(code) if (code := self._server.wait()) else "was told to end"
            raise StepwellError(
                f"The process that starts the trials {ending}. "
                f"To go on: {command_for(self._run.store, 'resume', self._run.id)}"
            ) from None
